// An entry's weights as dense matrices, one expert at a time, and how far other values are from them.
#pragma once

#include "model/entry.hpp"

namespace qc::model {

class DenseMatrices {
 public:
  // Of packed weights, or of f32, f16, bf16 or bare FP8.
  DenseMatrices(const Registry& registry, const Entry& entry);

  // [N, K] on the CPU, valid until the next call. It lies in the file where that can be.
  const Tensor& expert(int64_t index);

 private:
  void decode(int64_t index);

  const Registry& registry_;
  const Entry& entry_;
  Packed packed_;
  host::OwnedTensor copy_;
  Tensor view_;
};

host::OwnedTensor transpose(const Registry& registry, const Tensor& matrix);

std::vector<float> row_values(const Tensor& matrix, int64_t row);

// Those that an encoder fills. A tensor scale is optional, but small weights need it.
std::vector<PlaneShape> new_planes(const Registry& registry, const host::FormatInfo& format,
                                   host::WeightShape shape, bool with_tensor_scale);

// From and to the CPU, by way of that device.
host::OwnedWeights encode_matrix(const Registry& registry, const std::string& format,
                                 const std::vector<PlaneShape>& shapes, const Tensor& dense,
                                 std::span<const float> importance, bool search, Device device);

// Sums of squares, so that the errors of several matrices add up.
struct SquaredError {
  double error = 0;
  double power = 0;

  void add(std::span<const float> exact, std::span<const float> approximate);
  // Decodes a few rows at a time, where the format can.
  void add(const Registry& registry, const host::FormatInfo& format, const Tensor& exact,
           const host::OwnedWeights& approximate);
  SquaredError& operator+=(const SquaredError& other);
  [[nodiscard]] double relative_rms() const;
};

}  // namespace qc::model
