// One call of qgemm_int with int8 weights, and the arithmetic that makes both devices give the same bits.
#pragma once

#include <kernels/dense/tiles.hpp>
#include <kernels/qgemm/int8_problem.hpp>

namespace qc::quantization {
using namespace kernels;

struct RowFactors {
  float scale;
  float bias;
};

struct alignas(16) TileFactors {
  RowFactors rows[dense::most_tile_rows];
  int32_t row_sums[dense::most_tile_rows];
  Scaling tokens[dense::most_tile_tokens];
};

struct Int8Product : IntProduct {
  static constexpr dense::Operands operands = dense::Operands::int8;
  using Factors = TileFactors;

  Int8Rows w;
  const void* w_scale;
  qc_dtype w_scale_dtype;
  const int32_t* w_rowsum;  // given whenever x_zero is

  [[nodiscard]] QC_HD RowFactors row_factors(int64_t row) const {
    return {valid_or_nan(load_float(w_scale, w_scale_dtype, row)), bias_of(row)};
  }
  [[nodiscard]] QC_HD int32_t row_sum(int64_t row) const { return x_zero != nullptr ? w_rowsum[row] : 0; }
};

// In 64 bits, since the zero of a narrow range far from 0 is large, and the two terms may nearly cancel.
QC_HD float centred_sum(int32_t sum, int32_t zero, int32_t row_sum) {
  return static_cast<float>(sum - int64_t{zero} * row_sum);
}

QC_HD float scaled_sum(float sum, float token_scale, RowFactors row) {
  return fmaf(sum * token_scale, row.scale, row.bias);
}

}  // namespace qc::quantization
