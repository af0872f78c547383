// An importance matrix: for each weight tensor, how much the error of each column matters.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "checkpoint/checkpoint.hpp"
#include "model/entry.hpp"

namespace qc::model {

class Importance {
 public:
  // Either kind of llama.cpp's files, or safetensors with a tensor of the same name for each weight.
  explicit Importance(const std::string& path);

  // K values for each expert, checked against the entry. Empty when the file has none for it.
  [[nodiscard]] std::vector<float> of(const Entry& entry) const;

 private:
  [[nodiscard]] std::vector<float> stored_values(const std::string& name) const;
  [[nodiscard]] std::vector<float> values_under_gguf_name(const Entry& entry) const;
  void index_old_kind();

  checkpoint::MappedFile file_;
  std::optional<checkpoint::Checkpoint> tensors_;
  std::map<std::string, checkpoint::Bytes> old_kind_;
};

// Of the GGUF tensors that have the columns of one of transformers'. None when they are not known.
struct GgufNames {
  std::vector<std::string> names{};
  std::optional<int64_t> expert{};  // where it is one of their stack
};

GgufNames gguf_names_of(const std::string& tensor);

// A guess from the weights alone: a column that holds an outlier tends to meet very large activations. Empty
// when there is no outlier.
std::vector<float> guess_importance(std::span<const float> column_peaks, double rms);
std::vector<float> guess_importance(const Tensor& matrix);

}  // namespace qc::model
