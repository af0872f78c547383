// Weights that have been expanded to their int8 codes, in the workspace, for one product of many tokens. That
// decodes each weight once, where the usual main loops decode it again for every tile of tokens.
//
// They lie as prepared weights do, and a k-block is 32 rows of 128 bytes with the 128-byte swizzle.
#pragma once

#include <kernels/qgemm/layout/prepared.hpp>
#include <quixicore/sdk/swizzle.hpp>

namespace qc::kernels {

// Only its sizes matter. The planes are those of the real format, whose outer scale the epilogue applies.
struct Expanded {
  static constexpr int block_length = k_tile_cols;
  static constexpr int block_bytes = k_tile_cols;
  static constexpr int group_length = k_tile_cols;
  using Codes = Striped<0, 8>;
  using Element = Integer<128>;
  static constexpr const char* planes[] = {"row_scale"};

  QC_HD static Scale group(const Block& /*block*/, int /*index*/) { return {1}; }
};

}  // namespace qc::kernels
