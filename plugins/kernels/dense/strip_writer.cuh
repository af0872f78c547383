// From a warp's results to y. The values cross shared memory, so that stores are whole lines of y.
#pragma once

#include <kernels/dense/tiles.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels::dense {

// The product has y, y_stride in elements, dtype and store(token, row, value).
//
// Writes 16 tokens by `Rows` rows. As the tensor cores leave them, a lane's value e belongs to the token
// lane / 4 + e / 2 % 2 * 8 and the row e / 4 * 8 + lane % 4 * 2 + e % 2.
template <class Product, int Rows>
struct StripWriter {
  using Values = float[Rows / 2];

  const Product& product;
  Corner corner;
  uint8_t* staging;

  QC_DEVICE void write(const Values& values) const {
    const bool whole_vectors =
        (reinterpret_cast<uintptr_t>(product.y) | 2 * (product.y_stride | product.rows)) % 16 == 0;
    if (product.dtype == QC_F32 || !whole_vectors) return write_singly(values);
    product.dtype == QC_F16 ? stage_pairs<F16>(values) : stage_pairs<BF16>(values);
    write_vectors();
  }

 private:
  // The padding of these two puts the tokens of a store in different banks.
  static constexpr int pairs_stride = Rows / 2 + 4;
  static constexpr int floats_stride = Rows + 8;
  static_assert(16 * pairs_stride * 4 <= staging_bytes_per_warp &&
                8 * floats_stride * 4 <= staging_bytes_per_warp);

  template <class T>
  QC_DEVICE void stage_pairs(const Values& values) const {
    uint32_t* own = reinterpret_cast<uint32_t*>(staging) + lane_index() / 4 * pairs_stride + lane_index() % 4;
    QC_UNROLL
    for (int e = 0; e < Rows / 2; e += 2)
      own[e / 2 % 2 * 8 * pairs_stride + e / 4 * 4] = T::pack(values[e], values[e + 1]);
  }

  QC_DEVICE void write_vectors() const {
    constexpr int vectors = Rows / 8;
    const int token = lane_index() / vectors;
    const int vector = lane_index() % vectors;
    const uint4* from = reinterpret_cast<const uint4*>(staging) + token * (pairs_stride / 4) + vector;
    uint16_t* to = static_cast<uint16_t*>(product.y) + (corner.token + token) * product.y_stride +
                   corner.row + 8 * vector;
    const int tokens_left =
        corner.row + 8 * vector < product.rows ? product.tokens - corner.token - token : 0;
    __syncwarp();
    QC_UNROLL
    for (int down = 0; down < 16; down += 32 / vectors) {
      const uint4 eight = from[down * (pairs_stride / 4)];
      if (down < tokens_left) *reinterpret_cast<uint4*>(to + down * product.y_stride) = eight;
    }
    __syncwarp();
  }

  QC_DEVICE void write_singly(const Values& values) const {
    float* staged = reinterpret_cast<float*>(staging);
    float2* own = reinterpret_cast<float2*>(staged + lane_index() / 4 * floats_stride) + lane_index() % 4;
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      QC_UNROLL
      for (int e = 2 * half; e < Rows / 2; e += 4) own[e / 4 * 4] = {values[e], values[e + 1]};
      __syncwarp();
      QC_ROLLED
      for (uint32_t i = lane_index(); i < 8 * Rows; i += 32) {
        const int token = corner.token + 8 * half + i / Rows;
        const int row = corner.row + i % Rows;
        if (token < product.tokens && row < product.rows)
          product.store(token, row, staged[i / Rows * floats_stride + i % Rows]);
      }
      __syncwarp();
    }
  }
};

}  // namespace qc::kernels::dense
