// The steps of a Hadamard transform whose values are spread over lanes.
#pragma once

#include <kernels/common/hadamard.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

// For the bits of their numbers from `first_bit` up to `end_bit`.
template <int Count>
QC_DEVICE void hadamard_across_lanes(float (&values)[Count], int first_bit, int end_bit,
                                     uint32_t lanes = ~0U) {
  QC_ROLLED
  for (int distance = first_bit; distance < end_bit; distance *= 2) {
    const float sign = (threadIdx.x & distance) != 0 ? -1 : 1;
    QC_UNROLL
    for (float& value : values) value = fmaf(sign, value, __shfl_xor_sync(lanes, value, distance));
  }
}

}  // namespace qc::kernels
