#include "model/importance_file.hpp"

#include "checkpoint/gguf_reader.hpp"
#include "model/importance.hpp"
#include "model/writers.hpp"

namespace qc::model {
namespace {

// With ".in_sum2" and a zero it fills ggml's 64 bytes. llama.cpp refuses a file that has a longer one.
constexpr size_t kLongestName = 55;

checkpoint::Tensor f32_rows(const std::string& name, const std::vector<float>& values, int64_t rows) {
  return {name,
          checkpoint::gguf_type("F32"),
          {rows, std::ssize(values) / rows},
          std::as_bytes(std::span(values))};
}

}  // namespace

void ImportanceFile::add(const Entry& entry, checkpoint::Bytes measured) {
  const auto [rows, cols, experts] = entry.weight_shape();
  std::vector<float> values(experts * (cols + 1));
  if (measured.size() != values.size() * sizeof(float))
    throw Error(QC_INVALID_SHAPE, "the measured importance does not fit " + quote(entry.name));
  std::memcpy(values.data(), measured.data(), measured.size());
  GgufNames theirs = gguf_names_of(entry.name);
  if (theirs.names.empty() && entry.name.size() <= kLongestName) theirs.names = {entry.name};
  const int64_t first = theirs.expert.value_or(0);
  for (const std::string& name : theirs.names) {
    Sums& sums = by_name_[name];
    sums.counts.resize(std::max(first + experts, std::ssize(sums.counts)));
    sums.squares.resize(sums.counts.size() * cols);
    for (int64_t expert = 0; expert < experts; ++expert) {
      const float* own = &values[expert * (cols + 1)];
      sums.counts[first + expert] = own[0];
      std::copy_n(own + 1, cols, &sums.squares[(first + expert) * cols]);
    }
  }
}

std::string ImportanceFile::contents(const std::string& text, uint64_t sequences, uint64_t length) const {
  std::vector<checkpoint::Tensor> tensors;
  for (const auto& [name, sums] : by_name_) {
    tensors.push_back(f32_rows(name + ".in_sum2", sums.squares, std::ssize(sums.counts)));
    tensors.push_back(f32_rows(name + ".counts", sums.counts, std::ssize(sums.counts)));
  }
  using checkpoint::GgufType;
  const uint64_t size = text.size();
  const std::string listed = std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
  const checkpoint::Array texts{GgufType::kString, false, 1, std::as_bytes(std::span(listed))};
  const FileLayout layout = lay_out_gguf({{"general.type", std::string_view("imatrix"), 0, GgufType::kString},
                                          {"imatrix.datasets", texts, 0, GgufType::kArray},
                                          {"imatrix.chunk_count", sequences, 0, GgufType::kU32},
                                          {"imatrix.chunk_size", length, 0, GgufType::kU32}},
                                         tensors);
  std::string bytes = layout.header;
  bytes.resize(layout.bytes);
  for (size_t i = 0; i < tensors.size(); ++i)
    bytes.replace(layout.offsets[i], tensors[i].data.size(), checkpoint::as_text(tensors[i].data));
  return bytes;
}

}  // namespace qc::model
