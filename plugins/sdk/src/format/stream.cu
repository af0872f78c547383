// A format's streaming kernels.
#include QC_FORMAT_HEADER

#include <quixicore/sdk/detail/format_kernels.hpp>
#include <quixicore/sdk/detail/stream_gemm.cuh>

namespace qc::sdk::detail {

template <class F, class T>
const void* find_stream_kernel(const StreamConfig& config) {
  if constexpr (decoder_bytes_of<F>().roomy_table > 0) {
    if (config.roomy_table) return address_of(stream_gemm<F, T, 1, roomy_table_budget>);
  }
  if (config.tokens == 1) return address_of(stream_gemm<F, T, 1>);
  return address_of(config.tokens <= 8 ? stream_gemm<F, T, 8> : stream_gemm<F, T, 16>);
}

const void* stream_kernel(qc_dtype dtype, const StreamConfig& config) {
  using F = QcPluginFormat;
  return dtype == QC_BF16 ? find_stream_kernel<F, BF16>(config) : find_stream_kernel<F, F16>(config);
}

}  // namespace qc::sdk::detail
