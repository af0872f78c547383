// A format's streaming kernels.
#include QC_FORMAT_HEADER

#include <quixicore/sdk/detail/format_kernels.hpp>
#include <quixicore/sdk/detail/stream_gemm.cuh>

namespace qc::sdk::detail {

const void* stream_kernel(qc_dtype dtype, int tokens) {
  using F = QcPluginFormat;
  if (dtype == QC_BF16) return address_of(tokens <= 8 ? stream_gemm<F, BF16, 1> : stream_gemm<F, BF16, 2>);
  return address_of(tokens <= 8 ? stream_gemm<F, F16, 1> : stream_gemm<F, F16, 2>);
}

}  // namespace qc::sdk::detail
