// How the launchers, which are compiled once, find the __global__ functions of their plugin's format.
#pragma once

#include <quixicore/sdk/detail/configs.hpp>

namespace qc::sdk::detail {

template <class... Parameters>
const void* address_of(void (*kernel)(Parameters...)) {
  return reinterpret_cast<const void*>(kernel);
}

struct CodecKernels {
  const void* set_tensor_scales = nullptr;  // These three may stay null.
  const void* encode_region = nullptr;
  const void* encode = nullptr;
  const void* decode_canonical = nullptr;
  const void* decode_prepared = nullptr;
  const void* look_up;
  const void* prepare;
  const void* unprepare;
  const void* plain_gemm;
  const void* redo_panels;
  const void* score_panels;
};

inline constexpr int codec_threads = 256;
inline constexpr int encode_threads = 64;
inline constexpr int decode_threads = 128;
inline constexpr int canonical_piece_length = 2048;
inline constexpr int plain_gemm_tokens = 4;

inline constexpr HopperShape hopper_shapes[] = {{16, 1, 640},  {32, 1, 640},  {64, 1, 640},
                                                {128, 1, 448}, {128, 2, 384}, {256, 1, 384}};
inline constexpr int hopper_shape_count = sizeof hopper_shapes / sizeof hopper_shapes[0];

CodecKernels codec_kernels();
const void* stream_kernel(qc_dtype dtype, const StreamConfig& config);
const void* ampere_kernel(qc_dtype dtype, int tokens);
// Only in a build for sm_90a.
const void* hopper_kernel(qc_dtype dtype, HopperShape shape);

}  // namespace qc::sdk::detail
