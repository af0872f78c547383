// ggml's NVFP4: four blocks of nvfp4, with their scales in front.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>

namespace qc::formats {
using namespace sdk;

// E2M1, but ggml reads code 8 as +0.
inline constexpr float nvfp4_gguf_values[] = {0, 0.5F,  1,  1.5F,  2,  3,  4,  6,
                                              0, -0.5F, -1, -1.5F, -2, -3, -4, -6};

struct Nvfp4Gguf {
  static constexpr int block_length = 64;
  static constexpr int block_bytes = 36;
  static constexpr int group_length = 16;
  using Codes = Striped<4, 4, 8>;
  using Element = Table<nvfp4_gguf_values>;
  static constexpr const char* planes[] = {"tensor_scale"};
  static constexpr float largest_unscaled = 240 * 6;  // The standard bytes use no scale between 240 and 448.

  QC_HD static Scale group(const Block& block, int index) {
    return {block.u8(index) == 0x7F ? 0 : e4m3_scale_to_float(block.u8(index) & 0x7F)};
  }

  QC_HD static void encode(const Source& source, BlockWriter<Nvfp4Gguf> out) {
    // ggml's rounding: ties go up, a subnormal never rounds up to a normal, and the top binade saturates.
    encode_with_e4m3_scales(source, out, [](float scale) -> uint32_t {
      if (scale >= 248) return E4M3::largest_code;
      if (scale < 0x1p-6F) return smaller(round_away(scale * 512), 7);
      return ((float_bits(scale) + (1U << 19)) >> 20) - (120U << 3);
    });
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Nvfp4Gguf);
