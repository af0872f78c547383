// What one file says about itself, and the parsers that find it out. Results point into the source's bytes.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <variant>

#include "checkpoint/tensor.hpp"

namespace qc::checkpoint {

struct Array;
using Value = std::variant<bool, int64_t, uint64_t, float, double, std::string_view, Array>;

// A GGUF array. It has been checked but stays in the file, so its length costs no memory.
struct Array {
  uint32_t element_type = 0;
  bool big_endian = false;
  uint64_t size = 0;
  Bytes elements;

  [[nodiscard]] std::string_view element_type_name() const;

  // Visits the first `most` elements in order.
  void for_each(const std::function<void(const Value&)>& visit, uint64_t most = UINT64_MAX) const;
};

// The value of an integer of any width, unless it is negative.
std::optional<uint64_t> as_count(const Value& value);

struct Metadata {
  std::string_view key;
  Value value;
  uint64_t offset = 0;
  uint32_t type = 0;  // GGUF's, which keeps an integer's width.
};

struct Header {
  uint32_t version = 0;  // GGUF's; 0 for safetensors.
  bool big_endian = false;
  uint64_t bytes = 0;
  std::vector<Metadata> metadata;
  std::deque<Tensor> tensors;        // Grows without a second copy.
  std::list<std::string> unescaped;  // Owns the metadata that JSON does not store literally.

  [[nodiscard]] const Metadata* find(std::string_view key) const;
};

enum class Content { gguf, safetensors, shard_index };

// Goes by the first bytes, and refuses anything else.
Content recognize(const Source& source);

// What is left of the limits that the files of one checkpoint share.
struct Allowance {
  uint64_t header_bytes = UINT64_MAX;
  uint64_t tensors = UINT64_MAX;
  uint64_t keys = UINT64_MAX;
};

Header parse_gguf(const Source& source, const Allowance& allowance = {});
Header parse_safetensors(const Source& source, const Allowance& allowance = {});

// Of a path relative to a folder. Judged by spelling alone: model caches make every file a link to somewhere
// else.
bool stays_inside(std::string_view name);

struct IndexEntry {
  std::string_view tensor;
  std::string_view shard;  // A relative path with no "..".
  uint64_t offset = 0;
};

// Visits the weight_map of a model.safetensors.index.json. Entries last only for the call.
void parse_shard_index(const Source& source, const std::function<void(const IndexEntry&)>& visit);

}  // namespace qc::checkpoint
