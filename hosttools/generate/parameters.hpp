// A model's tensors on the device: checked and described when first asked for, and loaded at
// Memory::commit().
#pragma once

#include <map>

#include "common/weights.hpp"
#include "generate/architecture.hpp"
#include "generate/memory.hpp"

namespace qc::generate {

// One of the two is null.
struct Matrix {
  const qc_weights* packed = nullptr;
  const Tensor* dense = nullptr;
};

class Parameters {
 public:
  Parameters(const Checkpoint& checkpoint, Memory& memory, qc_dtype dtype)
      : checkpoint_(checkpoint), memory_(memory), dtype_(dtype) {}

  // Names are GGUF's. These throw when a tensor is missing or has another shape.
  [[nodiscard]] bool has(const std::string& name) const { return checkpoint_.find(name) != nullptr; }
  [[nodiscard]] int64_t rows_of(const std::string& name) const { return entry(name).rows; }
  const Tensor& vector(const std::string& name, int64_t length);
  const Tensor* optional_vector(const std::string& name, int64_t length) {
    return has(name) ? &vector(name, length) : nullptr;
  }
  Matrix matrix(const std::string& name, int64_t rows, int64_t cols);

  // The rows of several tensors of that shape, one after another within each expert. Null unless all are in
  // one format, with no planes to join.
  const qc_weights* joined(const Names& names, host::WeightShape each);

  // After the last of those. Refuses a tensor that the host never asked for, which would be silently missing
  // from the arithmetic.
  void finish(const Description& described);
  [[noreturn]] void refuse(const std::string& cause) const { generate::refuse(checkpoint_, cause); }

 private:
  [[nodiscard]] const qc_entry& entry(const std::string& name) const;
  const qc_entry& checked(const std::string& name, host::WeightShape shape);
  const Tensor& dense(const qc_entry& entry, const std::vector<int64_t>& shape);
  void load_at_commit(const Parameter& parameter, const Tensor& memory);

  const Checkpoint& checkpoint_;
  Memory& memory_;
  qc_dtype dtype_;
  uint64_t staging_bytes_ = 0;
  const Tensor* staging_ = nullptr;
  std::set<std::string> used_;
  std::map<std::string, const Tensor*> dense_;
  std::map<Names, Parameter> packed_;
};

}  // namespace qc::generate
