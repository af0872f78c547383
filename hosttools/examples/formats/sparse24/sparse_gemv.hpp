// What the two kernels of sparse_gemv share.
#pragma once

#ifdef QC_WITH_CUDA
#include <quixicore/sdk/cuda/launch.hpp>
#endif

#include "sparse24.hpp"

struct SparseProduct {
  const uint8_t* w;
  int64_t rows;
  int64_t blocks_across;
  const float* x;
  float* y;

  // Of one row, over every `step`-th of its blocks from `first`.
  [[nodiscard]] QC_HD float partial_sum(int64_t row, int first, int step) const {
    constexpr int per_row = Sparse24::kept / 2;
    const int own = static_cast<int>(row % 2) * per_row;
    float sum = 0;
    for (int64_t across = first; across < blocks_across; across += step) {
      const Block block({}, w + (row / 2 * blocks_across + across) * Sparse24::block_bytes);
      for (int i = own; i < own + per_row; ++i)
        sum += Sparse24::value(block, i) *
               x[across * Sparse24::block_length + Sparse24::position(block, i) % Sparse24::block_length];
    }
    return sum;
  }
};

#ifdef QC_WITH_CUDA
// A warp takes a row.
KernelAddress<SparseProduct> sparse_gemv_kernel();
#endif
