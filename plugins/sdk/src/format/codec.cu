// A format's kernels that use no tensor cores.
#include QC_FORMAT_HEADER

#include <quixicore/sdk/detail/codec_kernels.cuh>
#include <quixicore/sdk/detail/plain_gemm.cuh>

namespace qc::sdk::detail {

template <class F>
CodecKernels instantiate_codec() {
  CodecKernels kernels{nullptr,
                       nullptr,
                       address_of(decode_rows<F>),
                       address_of(prepare_tiles<F>),
                       address_of(unprepare_blocks<F>),
                       address_of(plain_gemm<F>),
                       address_of(score_panels<F>)};
  if constexpr (HasEncoder<F>) kernels.encode = address_of(encode_blocks<F>);
  if constexpr (EncodesRegions<F>) kernels.encode_region = address_of(encode_regions<F>);
  return kernels;
}

CodecKernels codec_kernels() { return instantiate_codec<QcPluginFormat>(); }

}  // namespace qc::sdk::detail
