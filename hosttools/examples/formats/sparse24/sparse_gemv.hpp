// What the two kernels of sparse_gemv share.
#pragma once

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

// It takes a SparseProduct, and a warp for each row.
const void* sparse_gemv_kernel();
