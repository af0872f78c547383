// Queries that meet a cache's codes in f16, whatever their own dtype.
#pragma once

#include <quixicore/sdk/cuda/tiles.cuh>

namespace qc::serving {
using namespace sdk;

// The power of two that brings a query well within f16. The four lanes of its row make it together.
struct QueryScale {
  float factor;   // for the scores
  float inverse;  // for the query

  template <int Count>
  QC_DEVICE explicit QueryScale(const float (&values)[Count]) {
    float largest = 0x1p-100F;
    QC_UNROLL
    for (const float value : values) largest = fmaxf(largest, fabsf(value));
    factor = float_from_bits(float_bits(row_reduce(largest, Largest{})) & 0x7F800000U) * 0x1p-14F;
    inverse = float_from_bits(0x7F000000U - float_bits(factor));
  }

  // The two values from `first` on, scaled, in f16.
  [[nodiscard]] QC_DEVICE uint32_t pair(const float* first) const {
    return F16::pack(first[0] * inverse, first[1] * inverse);
  }
};

}  // namespace qc::serving
