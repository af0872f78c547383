// qgemm_int with ternary weights: what the kernels of both devices share.
#pragma once

#include <quixicore/sdk/detail/int_product.hpp>
#include <quixicore/sdk/detail/layout.hpp>

#include "bitnet.hpp"

namespace qc::formats {

using BitnetLayout = detail::Layout<Bitnet>;

struct TernaryProduct : IntProduct {
  const uint8_t* w;
  bool prepared;

  [[nodiscard]] QC_HD int blocks() const { return cols / Bitnet::block_length; }
  [[nodiscard]] QC_HD int slabs() const { return ceil_div(cols, detail::slab_length); }

  [[nodiscard]] QC_HD const uint8_t* canonical_block(int64_t row, int block) const {
    return w + (row * blocks() + block) * Bitnet::block_bytes;
  }
  [[nodiscard]] QC_HD const uint8_t* prepared_tile(int64_t row, int slab) const {
    return w + BitnetLayout::tile_offset(row, int64_t{slab} * detail::slab_length, cols);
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

// Both take (TernaryProduct, uint32_t* staged), where x is staged as whole slabs.
const void* ternary_staging_kernel();
const void* ternary_gemm_kernel();

}  // namespace qc::formats
