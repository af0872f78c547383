#include "checkpoint/gguf_reader.hpp"
#include "model/writers.hpp"

namespace qc::model {
namespace {

using checkpoint::GgufType;

constexpr uint32_t kGgufVersion = 3;
constexpr uint64_t kGgufAlignment = 32;
constexpr uint64_t kQuantizationVersion = 2;

// llama.cpp's general.file_type for a file that is mostly of one type.
constexpr std::pair<std::string_view, uint64_t> kFileTypes[] = {
    {"F32", 0},      {"F16", 1},     {"Q4_0", 2},     {"Q4_1", 3},   {"Q8_0", 7},    {"Q5_0", 8},
    {"Q5_1", 9},     {"Q2_K", 10},   {"Q3_K", 11},    {"Q4_K", 14},  {"Q5_K", 16},   {"Q6_K", 18},
    {"IQ2_XXS", 19}, {"IQ2_XS", 20}, {"IQ3_XXS", 23}, {"IQ1_S", 24}, {"IQ4_NL", 25}, {"IQ3_S", 26},
    {"IQ2_S", 28},   {"IQ4_XS", 30}, {"IQ1_M", 31},   {"BF16", 32},  {"TQ1_0", 36},  {"TQ2_0", 37},
    {"MXFP4", 38},   {"NVFP4", 39},  {"Q1_0", 40},    {"Q2_0", 41},  {"F8_E4M3", 42}};

class GgufHeader {
 public:
  template <class T>
  void number(T value, size_t bytes = sizeof(T)) {
    text.append(reinterpret_cast<const char*>(&value), bytes);
  }

  void string(std::string_view value) {
    number<uint64_t>(value.size());
    text += value;
  }

  void value(uint32_t type, const checkpoint::Value& held) {
    std::visit([&](const auto& each) { put(type, each); }, held);
  }

  std::string text;

 private:
  // Integers were widened when read, and their low bytes come first.
  void put(uint32_t type, auto scalar) { number(scalar, checkpoint::least_bytes(type)); }
  void put(uint32_t /*type*/, std::string_view characters) { string(characters); }
  void put(uint32_t /*type*/, const checkpoint::Array& array) {
    number(array.element_type);
    number(array.size);
    array.for_each([&](const checkpoint::Value& element) { value(array.element_type, element); });
  }
};

std::vector<checkpoint::Metadata> metadata_for(std::vector<checkpoint::Metadata> metadata,
                                               const std::vector<checkpoint::Tensor>& tensors,
                                               std::optional<uint64_t> file_type) {
  std::erase_if(metadata, [](const checkpoint::Metadata& entry) { return describes_gguf_file(entry.key); });
  metadata.push_back({"general.quantization_version", kQuantizationVersion, 0, GgufType::kU32});
  std::map<std::string_view, uint64_t> weights_of_type;
  for (const checkpoint::Tensor& tensor : tensors) {
    weights_of_type[tensor.type->name] += stored_bytes(*tensor.type, tensor.shape).value() /
                                          tensor.type->block_bytes * tensor.type->block_length;
  }
  const auto commonest =
      std::ranges::max_element(weights_of_type, {}, [](const auto& pair) { return pair.second; });
  for (const auto& [type, number] : kFileTypes) {
    if (!file_type && commonest != weights_of_type.end() && commonest->first == type) file_type = number;
  }
  if (file_type) metadata.push_back({"general.file_type", *file_type, 0, GgufType::kU32});
  return metadata;
}

uint64_t aligned(uint64_t bytes) { return (bytes + kGgufAlignment - 1) / kGgufAlignment * kGgufAlignment; }

}  // namespace

bool fits_gguf(const host::FormatInfo& format) {
  const checkpoint::TensorType* type =
      format.gguf_type < 0 ? nullptr : checkpoint::gguf_type(format.gguf_type);
  return type != nullptr && format.block_length % type->block_length == 0 &&
         format.block_length / type->block_length * type->block_bytes == format.block_bytes &&
         format.block_rows == 1 && std::ranges::all_of(format.planes, &host::PlaneInfo::optional);
}

bool describes_gguf_file(std::string_view key) {
  return key.starts_with("split.") || key == "general.alignment" || key == "general.file_type" ||
         key == "general.quantization_version";
}

FileLayout lay_out_gguf(const std::vector<checkpoint::Metadata>& source_metadata,
                        const std::vector<checkpoint::Tensor>& tensors, std::optional<uint64_t> file_type) {
  const std::vector<checkpoint::Metadata> metadata = metadata_for(source_metadata, tensors, file_type);
  GgufHeader header{"GGUF"};
  header.number(kGgufVersion);
  header.number<uint64_t>(tensors.size());
  header.number<uint64_t>(metadata.size());
  for (const checkpoint::Metadata& entry : metadata) {
    header.string(entry.key);
    header.number(entry.type);
    header.value(entry.type, entry.value);
  }
  FileLayout layout;
  for (const checkpoint::Tensor& tensor : tensors) {
    header.string(tensor.name);
    header.number(static_cast<uint32_t>(tensor.shape.size()));
    for (auto extent = tensor.shape.rbegin(); extent != tensor.shape.rend(); ++extent) header.number(*extent);
    header.number(tensor.type->gguf_id);
    header.number(layout.offsets.emplace_back(layout.bytes));
    layout.bytes += aligned(stored_bytes(*tensor.type, tensor.shape).value());
  }
  layout.header = std::move(header.text);
  const uint64_t data_start = aligned(layout.header.size());
  for (uint64_t& offset : layout.offsets) offset += data_start;
  layout.bytes += data_start;
  return layout;
}

}  // namespace qc::model
