// A format's kernels that use no tensor cores.
#include QC_FORMAT_HEADER

#include <quixicore/sdk/detail/codec_kernels.cuh>
#include <quixicore/sdk/detail/decode_kernels.cuh>
#include <quixicore/sdk/detail/plain_gemm.cuh>

namespace qc::sdk::detail {

template <class F>
CodecKernels instantiate_codec() {
  CodecKernels kernels{.look_up = address_of(look_up_rows<F>),
                       .prepare = address_of(prepare_tiles<F>),
                       .unprepare = address_of(unprepare_blocks<F>),
                       .plain_gemm = address_of(plain_gemm<F>),
                       .redo_panels = address_of(redo_panels<F>),
                       .score_panels = address_of(score_panels<F>)};
  if constexpr (DecodesWholeBlocks<F>) {
    kernels.decode_canonical = kernels.decode_prepared = address_of(decode_directly<F>);
  } else {
    kernels.decode_canonical = address_of(decode_canonical<F>);
    kernels.decode_prepared = address_of(decode_prepared<F>);
  }
  if constexpr (SetsTensorScale<F>) kernels.set_tensor_scales = address_of(set_tensor_scales<F>);
  if constexpr (HasEncoder<F>) kernels.encode = address_of(encode_blocks<F>);
  if constexpr (EncodesRegions<F>) kernels.encode_region = address_of(encode_regions<F>);
  return kernels;
}

CodecKernels codec_kernels() { return instantiate_codec<QcPluginFormat>(); }

}  // namespace qc::sdk::detail
