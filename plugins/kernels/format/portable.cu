// The kernels of the plugin's format that run on every GPU.
#include QC_FORMAT_HEADER

#include <kernels/format/codec.cuh>
#include <kernels/format/stream.cuh>
#include <kernels/format/tile_sm80.cuh>

namespace qc::kernels {

using F = QcPluginFormat;

CodecKernels codec_kernels() { return instantiate_codec<F>(); }

KernelAddress<StreamParams> stream_kernel(qc_dtype dtype, const StreamConfig& config) {
  return dtype == QC_BF16 ? find_stream_kernel<F, BF16>(config) : find_stream_kernel<F, F16>(config);
}

KernelAddress<AmpereParams> ampere_kernel(qc_dtype dtype, int tokens) {
  if (dtype == QC_I8) return gemm_kernel<AmpereInt8Gemm<F>>;
  return dtype == QC_BF16 ? find_ampere_kernel<F, BF16>(tokens) : find_ampere_kernel<F, F16>(tokens);
}

}  // namespace qc::kernels
