// f32 activations go through the tensor cores as f16. These keep the result from suffering by f16's range.
#pragma once

#include <quixicore/sdk/numbers.hpp>

namespace qc::kernels {
using namespace sdk;

// Of a row of f32 activations that was scaled by a power of two and rounded to f16.
struct alignas(8) TokenScale {
  float factor;     // undoes the scaling
  float least_sum;  // An n-tile whose accumulators are all smaller must be redone. NaN if the row is not
                    // finite.
};

// Weights that are too small or too large for f16 show in their accumulators. A main loop leaves such an
// n-tile's outputs alone, and notes it here for redo_n_tiles. These bytes follow the tokens' scales, and
// start as 0.
struct RedoFlags {
  uint8_t* bytes;
  int32_t n_tiles;

  QC_HD RedoFlags(TokenScale* scales, int32_t tokens, int32_t all_n_tiles)
      : bytes(reinterpret_cast<uint8_t*>(scales + tokens)), n_tiles(all_n_tiles) {}

  static uint64_t workspace_bytes(uint64_t tokens, uint64_t n_tiles) {
    return tokens * (sizeof(TokenScale) + n_tiles) + 1;
  }

  [[nodiscard]] QC_HD uint8_t& any() const { return bytes[0]; }
  [[nodiscard]] QC_HD uint8_t& about(int64_t token, int n_tile) const {
    return bytes[1 + token * n_tiles + n_tile];
  }
};

}  // namespace qc::kernels
