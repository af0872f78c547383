// A format's tile kernels for Ampere and later.
#include QC_FORMAT_HEADER

#include <quixicore/sdk/detail/format_kernels.hpp>
#include <quixicore/sdk/detail/tile_gemm_sm80.cuh>

namespace qc::sdk::detail {

const void* ampere_kernel(qc_dtype dtype, int warp_tokens) {
  using F = QcPluginFormat;
  if (dtype == QC_BF16)
    return address_of(warp_tokens == 32 ? tile_gemm_sm80<F, BF16, 4> : tile_gemm_sm80<F, BF16, 8>);
  return address_of(warp_tokens == 32 ? tile_gemm_sm80<F, F16, 4> : tile_gemm_sm80<F, F16, 8>);
}

}  // namespace qc::sdk::detail
