#include <numeric>
#include <set>

#include "checkpoint/limits.hpp"
#include "model/config.hpp"
#include "model/writers.hpp"

namespace qc::model {
namespace {

std::string json_string(const std::string& text) {
  if (text.size() > checkpoint::limits::kJsonStringBytes) {
    throw Error(QC_INVALID_ARGUMENT, checkpoint::over_limit("the length of " + quote(text), text.size(),
                                                            checkpoint::limits::kJsonStringBytes));
  }
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    throw Error(QC_INVALID_ARGUMENT, quote(text) + " is not UTF-8, which safetensors needs");
  }
}

// A file must never be written that the reader would refuse.
void require_within(const char* what, uint64_t value, uint64_t limit) {
  if (value > limit)
    throw Error(QC_INVALID_ARGUMENT, checkpoint::over_limit(what, value, limit) +
                                         " for one safetensors file; a folder as the output takes shards");
}

}  // namespace

FileLayout lay_out_safetensors(const std::map<std::string, std::string>& metadata,
                               const std::vector<checkpoint::Tensor>& tensors) {
  std::string json = "{\"__metadata__\":{";
  for (const auto& [key, value] : metadata)
    json += (json.ends_with('{') ? "" : ",") + json_string(key) + ":" + json_string(value);
  json += "}";

  // No gaps are allowed, so only putting wide types first keeps every tensor aligned.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(), [&](size_t i) {
    return tensors[i].type->block_bytes / tensors[i].type->block_length;
  });
  FileLayout layout{"", std::vector<uint64_t>(tensors.size())};
  std::set<std::string_view> names{"__metadata__"};
  for (const size_t index : order) {
    const checkpoint::Tensor& tensor = tensors[index];
    if (!names.insert(tensor.name).second)
      throw Error(QC_INVALID_ARGUMENT, "the output would use the name " + quote(tensor.name) + " twice");
    layout.offsets[index] = layout.bytes;
    layout.bytes += stored_bytes(*tensor.type, tensor.shape).value();
    const Json record{{"dtype", tensor.type->name},
                      {"shape", tensor.shape},
                      {"data_offsets", {layout.offsets[index], layout.bytes}}};
    json += "," + json_string(tensor.name) + ":" + record.dump();
  }
  json += "}";
  json.resize((json.size() + 7) / 8 * 8, ' ');
  require_within("the header's length", json.size(), checkpoint::limits::kSafetensorsHeaderBytes);
  require_within("the key count", metadata.size(), checkpoint::limits::kMetadataKeys);
  require_within("the tensor count", tensors.size(), checkpoint::limits::kTensors);

  const uint64_t length = json.size();
  layout.header = std::string(reinterpret_cast<const char*>(&length), sizeof length) + json;
  for (uint64_t& offset : layout.offsets) offset += layout.header.size();
  layout.bytes += layout.header.size();
  return layout;
}

}  // namespace qc::model
