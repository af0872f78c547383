// From a warp's integer sums to y. The values cross shared memory, so that stores are whole lines of y.
#pragma once

#include <quixicore/sdk/cuda/threads.cuh>

#include "int8_tiles.hpp"

namespace qc::quantization {

struct Corner {
  int token;
  int row;
};

// By `threads` threads together, for a tile of `tokens` by `rows`. What lies outside y is left as it is.
QC_DEVICE void load_factors(const Int8Product& product, Corner tile, int tokens, int rows, int thread,
                            int threads, TileFactors& factors) {
  bool valid = true;
  QC_ROLLED
  for (int i = thread; i < smaller(rows, product.rows - tile.row); i += threads) {
    const RowFactors row = product.row_factors(tile.row + i);
    factors.row_sums[i] = product.row_sum(tile.row + i);
    factors.rows[i] = row;
    valid = valid && is_valid_scale(row.scale);
  }
  QC_ROLLED
  for (int i = thread; i < smaller(tokens, product.tokens - tile.token); i += threads) {
    const Scaling scaling = product.token_scaling(tile.token + i);
    factors.tokens[i] = scaling;
    valid = valid && is_valid_scale(scaling.scale);
  }
  if (!valid && product.status != nullptr) atomicOr(product.status, QC_FAULT_VALUE);
}

// Writes 16 tokens by `Rows` rows. As the tensor cores leave them, a lane's value e belongs to the token
// lane / 4 + e / 2 % 2 * 8 and the row e / 4 * 8 + lane % 4 * 2 + e % 2.
template <int Rows>
struct StripWriter {
  using Values = float[Rows / 2];

  const Int8Product& product;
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

// By a warp, for its 16 tokens by 2 * Count rows, which start at `part` within the tile.
template <int Count>
QC_DEVICE void store_sums(const Int8Product& product, const TileFactors& factors, Corner tile, Corner part,
                          const int32_t (&sums)[Count], uint8_t* staging) {
  constexpr int strip_rows = smaller(2 * Count, 64);
  if (tile.token + part.token >= product.tokens) return;
  const Scaling* own_tokens = factors.tokens + part.token + lane_index() / 4;
  const Scaling tokens[2] = {own_tokens[0], own_tokens[8]};
  QC_UNROLL
  for (int first = 0; first < 2 * Count; first += strip_rows) {
    const int own_row = part.row + first + lane_index() % 4 * 2;
    float values[strip_rows / 2];
    if (product.x_zero == nullptr) {
      QC_UNROLL
      for (int e = 0; e < strip_rows / 2; ++e) values[e] = static_cast<float>(sums[first / 2 + e]);
    } else {
      QC_UNROLL
      for (int e = 0; e < strip_rows / 2; ++e)
        values[e] = centred_sum(sums[first / 2 + e], tokens[e / 2 % 2].zero,
                                factors.row_sums[own_row + e / 4 * 8 + e % 2]);
    }
    QC_UNROLL
    for (int e = 0; e < strip_rows / 2; e += 2) {
      const float4 two_rows = *reinterpret_cast<const float4*>(factors.rows + own_row + e / 4 * 8);
      values[e] = scaled_sum(values[e], tokens[e / 2 % 2].scale, {two_rows.x, two_rows.y});
      values[e + 1] = scaled_sum(values[e + 1], tokens[e / 2 % 2].scale, {two_rows.z, two_rows.w});
    }
    StripWriter<strip_rows>{product, {tile.token + part.token, tile.row + part.row + first}, staging}.write(
        values);
  }
}

}  // namespace qc::quantization
