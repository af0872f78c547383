// From a warp's integer accumulators to y.
#pragma once

#include <kernels/dense/strip_writer.cuh>

#include "int8_product.hpp"

namespace qc::quantization {
using dense::Corner;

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

// By a warp, for its 16 tokens by 2 * Count rows, which start at `part` within the tile.
template <int Count>
QC_DEVICE void store_acc(const Int8Product& product, const TileFactors& factors, Corner tile, Corner part,
                         const int32_t (&acc)[Count], uint8_t* staging) {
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
      for (int e = 0; e < strip_rows / 2; ++e) values[e] = static_cast<float>(acc[first / 2 + e]);
    } else {
      QC_UNROLL
      for (int e = 0; e < strip_rows / 2; ++e)
        values[e] = centred_sum(acc[first / 2 + e], tokens[e / 2 % 2].zero,
                                factors.row_sums[own_row + e / 4 * 8 + e % 2]);
    }
    QC_UNROLL
    for (int e = 0; e < strip_rows / 2; e += 2) {
      const float4 two_rows = *reinterpret_cast<const float4*>(factors.rows + own_row + e / 4 * 8);
      values[e] = scaled_sum(values[e], tokens[e / 2 % 2].scale, {two_rows.x, two_rows.y});
      values[e + 1] = scaled_sum(values[e + 1], tokens[e / 2 % 2].scale, {two_rows.z, two_rows.w});
    }
    dense::StripWriter<Int8Product, strip_rows>{
        product, {tile.token + part.token, tile.row + part.row + first}, staging}
        .write(values);
  }
}

}  // namespace qc::quantization
