// Prefix sums over a warp.
#pragma once

#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::sdk {

// This lane's value included.
template <class T>
QC_DEVICE T sum_up_to_lane(T value) {
  QC_UNROLL
  for (int distance = 1; distance < 32; distance *= 2) {
    const T before = __shfl_up_sync(~0U, value, distance);
    if (lane_index() >= distance) value += before;
  }
  return value;
}

}  // namespace qc::sdk
