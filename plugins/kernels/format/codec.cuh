// A format's kernels other than the main loops.
#pragma once

#include <kernels/codec/decode_kernels.cuh>
#include <kernels/codec/encode_kernels.cuh>
#include <kernels/qgemm/expand_weights.cuh>
#include <kernels/qgemm/gather_outliers.cuh>
#include <kernels/qgemm/plain_kernels.cuh>

namespace qc::kernels {

template <class F>
CodecKernels instantiate_codec() {
  CodecKernels kernels;
  kernels.look_up = look_up_rows<F>;
  kernels.prepare = prepare_tiles<F>;
  kernels.unprepare = unprepare_blocks<F>;
  kernels.measure_rows = measure_rows<F>;
  kernels.expand_weights = expand_weights<F>;
  kernels.gather_outliers = gather_outliers<F>;
  kernels.plain_gemm = plain_gemm<F>;
  kernels.redo_n_tiles = redo_n_tiles<F>;
  kernels.score_n_tiles = score_n_tiles<F>;
  if constexpr (DecodesWholeBlocks<F>) {
    kernels.decode_canonical = kernels.decode_prepared = decode_directly<F>;
  } else {
    kernels.decode_canonical = decode_canonical<F>;
    kernels.decode_prepared = decode_prepared<F>;
  }
  if constexpr (SetsTensorScale<F>) kernels.set_tensor_scales = set_tensor_scales<F>;
  if constexpr (HasEncoder<F>) kernels.encode = encode_blocks<F>;
  if constexpr (EncodesRegions<F>) kernels.encode_region = encode_regions<F>;
  return kernels;
}

}  // namespace qc::kernels
