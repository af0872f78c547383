#include <utility>

#include "checkpoint/header.hpp"
#include "checkpoint/json_walk.hpp"
#include "checkpoint/limits.hpp"

namespace qc::checkpoint {

bool stays_inside(std::string_view name) {
  if (name.empty() || name.starts_with('/') || name.find('\0') != std::string_view::npos) return false;
  return name != ".." && !name.starts_with("../") && !name.ends_with("/..") &&
         name.find("/../") == std::string_view::npos;
}

void parse_shard_index(const Source& source, const std::function<void(const IndexEntry&)>& visit) {
  if (source.bytes.size() > limits::kIndexBytes) {
    source.refuse(0, over_limit("the size of a shard index", source.bytes.size(), limits::kIndexBytes));
  }
  bool has_map = false;
  bool in_map = false;
  uint64_t entries = 0;
  uint64_t unknown_values = 0;
  walk_json(source, 0, source.bytes.size(), [&](const JsonToken& token) {
    if (token.depth == 1) {
      in_map = token.key == "weight_map";
      if (in_map && token.kind != JsonToken::kObject)
        source.refuse(token.offset, "weight_map is not an object");
      if (in_map && std::exchange(has_map, true)) source.refuse(token.offset, "weight_map is repeated");
    }
    if (!in_map && ++unknown_values > limits::kUnknownValuesPerIndex) {
      source.refuse(token.offset, over_limit("the count of values outside weight_map", unknown_values,
                                             limits::kUnknownValuesPerIndex) +
                                      "; is this a safetensors index?");
    }
    if (token.depth != 2 || !in_map) return;
    if (token.kind != JsonToken::kString) {
      source.refuse(token.offset, "the shard of " + quote(token.key) + " is not a string");
    }
    if (!stays_inside(token.text)) {
      source.refuse(token.offset, "shard " + quote(token.text) + " is not a file inside the index's folder");
    }
    if (++entries > limits::kTensors) {
      source.refuse(token.offset, over_limit("the tensor count", entries, limits::kTensors));
    }
    visit({token.key, token.text, token.offset});
  });
  if (!has_map) source.refuse(0, "this JSON has no weight_map, so it is not a safetensors index");
  if (entries == 0) source.refuse(0, "weight_map is empty");
}

}  // namespace qc::checkpoint
