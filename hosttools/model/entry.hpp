// One tensor of a model, however many the file spreads it over.
#pragma once

#include <functional>

#include "checkpoint/tensor.hpp"
#include "common/weights.hpp"

namespace qc::model {

using Shape = std::vector<int64_t>;

struct PlaneShape {
  std::string name;
  qc_dtype dtype = 0;
  Shape shape;
};

// Canonical weights on the CPU.
struct Packed {
  host::OwnedWeights weights;
  std::vector<int32_t> perm{};  // qgemm's; empty when the columns are in their own order
};

struct Entry {
  std::string name{};
  Shape shape{};                               // of the dense tensor that it is, or stands for
  std::string origin{};                        // "BF16", "Q4_K", "gptq"
  const checkpoint::Tensor* stored = nullptr;  // null unless it is exactly one tensor of the file
  bool transposed = false;                     // The shape ends in [K, N], as GPT-2's do.
  uint16_t file = 0;                           // The checkpoint's file that holds most of it.

  // These are for packed weights.
  std::string format{};
  std::vector<PlaneShape> planes{};
  bool permuted = false;
  std::function<Packed()> read{};

  [[nodiscard]] bool packed() const { return !format.empty(); }
  // 0 for packed weights, and for types that the library has no name for.
  [[nodiscard]] qc_dtype dtype() const;
  [[nodiscard]] bool is_float() const;  // f32, f16 or bf16
  [[nodiscard]] bool is_fp8() const { return dtype() == QC_E4M3 || dtype() == QC_E5M2; }
  [[nodiscard]] int64_t elements() const;
  // Axes before the last two count as experts.
  [[nodiscard]] host::WeightShape weight_shape() const;
};

Entry plain_entry(const checkpoint::Tensor& tensor);

// 0 and null where there is no counterpart.
qc_dtype dtype_of(const checkpoint::TensorType& type);
const checkpoint::TensorType* safetensors_type_of(qc_dtype dtype);

// Fills the memory with that part of the tensor, in this machine's byte order.
void copy_stored(const checkpoint::Tensor& tensor, void* to, uint64_t bytes, uint64_t offset = 0);

host::Plane new_plane(const Registry& registry, const PlaneShape& plane);

host::OwnedWeights first_expert(const Registry& registry, const host::OwnedWeights& stacked);

// One expert of stacked weights, which must outlive it.
class Expert {
 public:
  Expert(const host::OwnedWeights& stacked, int64_t index);
  Expert(const Expert&) = delete;
  Expert& operator=(const Expert&) = delete;

  [[nodiscard]] const Weights& view() const { return view_; }

 private:
  Weights view_;
  std::vector<Tensor> planes_;
  std::vector<qc_arg> plane_args_;
};

}  // namespace qc::model
