// ggml's NVFP4: four blocks of nvfp4, with their scales in front.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>

namespace qc::formats {
using namespace sdk;

// ggml reads code 8 as +0.
struct E2M1WithOneZero {
  QC_HD static float value(uint32_t code) { return code == E2M1::sign ? 0 : E2M1::value(code); }
};

struct Nvfp4Gguf {
  static constexpr int block_length = 64;
  static constexpr int block_bytes = 36;
  static constexpr int group_length = 16;
  using Codes = Striped<4, 4, 8>;
  using Element = E2M1WithOneZero;
  static constexpr const char* planes[] = {"tensor_scale"};
  static constexpr float largest_unscaled = 448 * 6;

  QC_HD static Scale group(const Block& block, int index) {
    return {block.u8(index) == 0x7F ? 0 : e4m3_scale_to_float(block.u8(index) & 0x7F)};
  }

  QC_HD static void encode(const Source& source, BlockWriter<Nvfp4Gguf> out) {
    // ggml's rounding: ties go up, a subnormal never rounds up to a normal, and the top binade saturates.
    encode_with_e4m3_scales(source, out, [](float scale) -> uint32_t {
      if (scale >= 248) return E4M3::largest_code;
      if (scale < 0x1p-6F) return smaller(static_cast<uint32_t>(scale * 512 + 0.5F), 7U);
      return ((float_bits(scale) + (1U << 19)) >> 20) - (120U << 3);
    });
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Nvfp4Gguf);
