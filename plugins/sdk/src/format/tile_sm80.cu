// A format's tile kernels for Ampere and later.
#include QC_FORMAT_HEADER

#include <quixicore/sdk/detail/format_kernels.hpp>
#include <quixicore/sdk/detail/tile_gemm_sm80.cuh>

namespace qc::sdk::detail {

template <class T>
const void* find_ampere_kernel(int tokens) {
  using F = QcPluginFormat;
  if (tokens == 32) return address_of(tile_gemm_sm80<F, T, 32>);
  return address_of(tokens == 64 ? tile_gemm_sm80<F, T, 64> : tile_gemm_sm80<F, T, 128>);
}

const void* ampere_kernel(qc_dtype dtype, int tokens) {
  return dtype == QC_BF16 ? find_ampere_kernel<BF16>(tokens) : find_ampere_kernel<F16>(tokens);
}

}  // namespace qc::sdk::detail
