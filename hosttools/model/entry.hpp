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

// Writes the canonical bytes of `count` rows. Rows count on through the experts.
using RowMaker = std::function<void(int64_t first, int64_t count, uint8_t* to)>;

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
  const checkpoint::Tensor* blocks = nullptr;  // when the file has the canonical bytes
  RowMaker make_rows{};                        // when it does not
  std::function<host::Bytes(size_t plane)> read_plane{};
  std::function<std::vector<int32_t>()> read_perm{};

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
host::Bytes stored_copy(const checkpoint::Tensor& tensor);

host::Plane new_plane(const Registry& registry, const PlaneShape& plane);

// The canonical bytes of a packed entry, by ranges of rows that count on through the experts.
class PackedRows {
 public:
  // Refuses bytes and planes that do not fit the entry's format and shape.
  PackedRows(const Registry& registry, const Entry& entry);

  [[nodiscard]] uint64_t bytes(int64_t rows) const;
  void read(int64_t first, int64_t count, uint8_t* to) const;
  // Where the file has that row, ready to use. Otherwise null.
  [[nodiscard]] const std::byte* mapped(int64_t row) const;

 private:
  const Registry& registry_;
  const Entry& entry_;
};

Packed read_packed(const Registry& registry, const Entry& entry, bool first_expert_only = false);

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
