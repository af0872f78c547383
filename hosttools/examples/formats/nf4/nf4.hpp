// nf4: an f16 scale, then 32 codes of 4 bits. The SDK builds every kernel from this description.
#pragma once

#include <quixicore/sdk/encode.hpp>

using namespace qc::sdk;

// The NormalFloat values of QLoRA (Dettmers et al., 2023), as bitsandbytes has them (MIT licence).
inline constexpr float code_values[] = {
    -1.0F,      -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0.0F,
    0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F,  0.44070983F,  0.562617F,    0.72295684F,  1.0F};

struct Format {
  static constexpr int block_length = 32;  // weights in a block
  static constexpr int block_bytes = 18;
  static constexpr int group_length = 32;  // weights that share a scale
  using Codes = Striped<2, 4>;             // from byte 2, 4 bits each, the low half of a byte first
  using Element = Table<code_values>;

  // A weight is this scale times its code's value.
  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  // Searches for the scale, writes it at byte 0, and gives each weight its nearest code.
  QC_HD static void encode(const Source& source, BlockWriter<Format> out) {
    encode_with_scale(source, out, 0);
  }
};

QC_FORMAT(Format);
