// A format's streaming kernels.
#include QC_FORMAT_HEADER

#include <quixicore/sdk/detail/format_kernels.hpp>
#include <quixicore/sdk/detail/stream_gemm.cuh>

namespace qc::sdk::detail {

template <class T>
const void* find_stream_kernel(int tokens) {
  using F = QcPluginFormat;
  if (tokens == 1) return address_of(stream_gemm<F, T, 1>);
  return address_of(tokens <= 8 ? stream_gemm<F, T, 8> : stream_gemm<F, T, 16>);
}

const void* stream_kernel(qc_dtype dtype, int tokens) {
  return dtype == QC_BF16 ? find_stream_kernel<BF16>(tokens) : find_stream_kernel<F16>(tokens);
}

}  // namespace qc::sdk::detail
