// A model's tensors on the device: checked and described when first asked for, and loaded at
// Memory::commit().
#pragma once

#include "generate/memory.hpp"
#include "model/architecture.hpp"

namespace qc::generate {

// One of the two is null.
struct Matrix {
  const Weights* packed = nullptr;
  const Tensor* dense = nullptr;
};

class Parameters {
 public:
  Parameters(const model::Model& model, Memory& memory, qc_dtype dtype);

  // Names are GGUF's. These throw when a tensor is missing or has another shape.
  [[nodiscard]] bool has(const std::string& name) const { return model_.find(name) != nullptr; }
  [[nodiscard]] int64_t rows_of(const std::string& name) const { return entry(name).weight_shape().rows; }
  const Tensor& vector(const std::string& name, int64_t length);
  const Tensor* optional_vector(const std::string& name, int64_t length) {
    return has(name) ? &vector(name, length) : nullptr;
  }
  Matrix matrix(const std::string& name, int64_t rows, int64_t cols);

  // The rows of several tensors of that shape, one after another within each expert. Null unless all are in
  // one format, with no planes to join.
  const Weights* joined(const std::vector<std::string>& names, host::WeightShape each);

  // A tensor that the host never asked for would be silently missing from the arithmetic.
  void require_all_used(const model::Architecture& architecture) const;
  [[noreturn]] void refuse(const std::string& cause) const { throw checkpoint::Error(model_.path(), cause); }

 private:
  using Entries = std::vector<const model::Entry*>;

  [[nodiscard]] const model::Entry& entry(const std::string& name) const;
  const model::Entry& checked(const std::string& name, host::WeightShape shape);
  const Tensor& dense(const model::Entry& entry, const model::Shape& shape);
  void load(const Entries& parts, const Weights& weights) const;

  const model::Model& model_;
  Memory& memory_;
  qc_dtype dtype_;
  const Tensor& staging_;
  std::set<std::string> used_;
  std::map<const model::Entry*, const Tensor*> dense_;
  std::map<Entries, const Weights*> packed_;
  std::deque<std::vector<qc_arg>> planes_;
};

}  // namespace qc::generate
