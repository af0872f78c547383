// How the launchers, which are compiled once, find the __global__ functions of their plugin's format.
#pragma once

#include <kernels/codec/encode.hpp>
#include <kernels/qgemm/int8_rule.hpp>
#include <kernels/qgemm/layout/prepare.hpp>
#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/launch.hpp>

namespace qc::kernels {

struct CodecKernels {
  KernelAddress<Encoding> set_tensor_scales;  // These three may stay null.
  KernelAddress<Encoding, int64_t> encode_region;
  KernelAddress<Encoding, uint32_t*> encode;
  KernelAddress<PackedWeights, DenseWeights> decode_canonical, decode_prepared;
  KernelAddress<Lookup> look_up;
  KernelAddress<Rearranging> prepare, unprepare;
  KernelAddress<RowMeasuring> measure_rows;
  KernelAddress<Expanding> expand_weights;
  KernelAddress<OutlierGathering> gather_outliers;
  KernelAddress<Problem> plain_gemm, redo_n_tiles;
  KernelAddress<Problem, const uint64_t*, int, uint64_t*> score_n_tiles;
};

inline constexpr int codec_threads = 256;
inline constexpr int encode_threads = 64;
inline constexpr int decode_threads = 128;
inline constexpr int canonical_piece_length = 2048;
inline constexpr int expanding_blocks_per_multiprocessor = 4;
inline constexpr int plain_gemm_tokens = 4;

// A block takes a tile's rows.
inline Grid measuring_grid(const RowMeasuring& job) {
  return grid_for(job.slots * 2 * job.n_tiles * codec_threads, codec_threads);
}

CodecKernels codec_kernels();
KernelAddress<StreamParams> stream_kernel(qc_dtype dtype, const StreamConfig& config);
// Null for a tile that the build leaves out.
KernelAddress<AmpereParams> ampere_kernel(qc_dtype dtype, int tokens);
// Only in a build for sm_90a.
KernelAddress<HopperParams> hopper_kernel(qc_dtype dtype, HopperShape shape);
// These two are in the SDK's library.
KernelAddress<AmpereParams> expanded_ampere_kernel();
KernelAddress<HopperParams> expanded_hopper_kernel();

}  // namespace qc::kernels
