// Adding up the products of a token's choices of experts.
#pragma once

#include <kernels/qgemm/problem.hpp>

namespace qc::kernels {

// The problem's tokens are the choices, `choices` for each row of y.
struct WeightedSum {
  int32_t choices;            // 0 when nothing is added up
  Rows weights;               // f32
  const float* expert_scale;  // may be null
  Rows y;
  qc_dtype y_dtype;

  // NaN for an expert that does not exist.
  [[nodiscard]] QC_HD float factor(TokenTile choice) const {
    if (choice.is_spoilt()) return NAN;
    const float weight = static_cast<const float*>(
        weights.data)[choice.first / choices * weights.stride + choice.first % choices];
    return expert_scale != nullptr ? weight * expert_scale[choice.id] : weight;
  }

  // From products that the problem has stored in f32, in tiles of one token.
  QC_HD void finish(const Problem& problem, int32_t token, int64_t output) const {
    const Rows& products = problem.matrices[0].y;
    float total = 0;
    for (int32_t row = token * choices; row < (token + 1) * choices; ++row) {
      const TokenTile choice = problem.token_tile(row);
      if (choice.count > 0)
        total += factor(choice) * static_cast<const float*>(products.data)[row * products.stride + output];
    }
    store_float(y.data, y_dtype, token * y.stride + output, total);
  }
};

}  // namespace qc::kernels
