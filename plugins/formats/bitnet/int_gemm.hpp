// qgemm_int with ternary weights: what the kernels of both devices share.
#pragma once

#include <kernels/qgemm/int8_problem.hpp>
#include <kernels/qgemm/layout/prepared.hpp>
#ifdef QC_WITH_CUDA
#include <quixicore/sdk/cuda/launch.hpp>
#endif

#include "bitnet.hpp"

namespace qc::formats {
using namespace kernels;

using BitnetLayout = kernels::Layout<Bitnet>;

struct TernaryProduct : IntProduct {
  const uint8_t* w;
  bool prepared;
  uint32_t* staged = nullptr;  // on a GPU, x as whole k-tiles

  [[nodiscard]] QC_HD int blocks() const { return cols / Bitnet::block_length; }
  [[nodiscard]] QC_HD int k_tiles() const { return ceil_div(cols, k_tile_cols); }

  [[nodiscard]] QC_HD const uint8_t* canonical_block(int64_t row, int block) const {
    return w + (row * blocks() + block) * Bitnet::block_bytes;
  }
  [[nodiscard]] QC_HD const uint8_t* prepared_tile(int64_t row, int k_tile) const {
    return w + BitnetLayout::tile_offset(row, int64_t{k_tile} * k_tile_cols, cols);
  }

  QC_HD void finish(int64_t token, int64_t row, float sum) const {
    store(token, row, fmaf(sum, token_scaling(token).scale, bias_of(row)));
  }
};

// Canonical blocks have no alignment.
QC_HD float block_scale(const uint8_t* bytes) {
  return f16_to_float(static_cast<uint16_t>(bytes[0] | bytes[1] << 8));
}

inline constexpr int ternary_threads = 256;
inline constexpr int ternary_tile_tokens = 32;

#ifdef QC_WITH_CUDA
KernelAddress<TernaryProduct> ternary_staging_kernel();
KernelAddress<TernaryProduct> ternary_gemm_kernel();
// A block takes a token. It writes the codes as f16, in dense rows, and the checked scale.
KernelAddress<IntProduct, uint4*, float*> widening_kernel();
#endif

}  // namespace qc::formats
