// The four lanes of a quad share a row of accumulators, pair by pair. Memory wants chunks of 16 bytes.
#pragma once

#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {
using namespace sdk;

// Lane t of a quad has pair t of four chunks, and gets the four pairs of chunk t; or the reverse.
//
//   lane 0: a0 b0 c0 d0      a0 a1 c0 c1      a0 a1 a2 a3
//   lane 1: a1 b1 c1 d1  ->  b0 b1 d0 d1  ->  b0 b1 b2 b3
//   lane 2: a2 b2 c2 d2      a2 a3 c2 c3      c0 c1 c2 c3
//   lane 3: a3 b3 c3 d3      b2 b3 d2 d3      d0 d1 d2 d3
QC_DEVICE void transpose_in_quad(uint32_t (&pairs)[4]) {
  QC_UNROLL
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool is_upper = (lane_index() & distance) != 0;
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      if ((i & distance) != 0) continue;
      const uint32_t got = __shfl_xor_sync(~0U, is_upper ? pairs[i] : pairs[i + distance], distance);
      pairs[i] = is_upper ? got : pairs[i];
      pairs[i + distance] = is_upper ? pairs[i + distance] : got;
    }
  }
}

}  // namespace qc::kernels
