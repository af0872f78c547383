// ggml's Q8_0.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Q8_0 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 34;
  static constexpr int group_length = 32;
  using Codes = TwosComplement<Striped<2, 8>>;
  using Element = Integer<128>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  // ggml's bytes, which ignore importance.
  QC_HD static void encode(const Source& source, BlockWriter<Q8_0> out) {
    const float scale = fabsf(extreme_value<block_length>(source.values)) / 127;
    const float inverse = inverse_or_zero(scale);
    out.f16(0, scale);
    uint8_t codes[block_length];
    for (int i = 0; i < block_length; ++i)
      codes[i] = static_cast<uint8_t>(round_away(source.values[i] * inverse) + 128);
    out.codes(codes);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q8_0);
