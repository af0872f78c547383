// ggml's Q4_0.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Q4_0 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 18;
  static constexpr int group_length = 32;
  using Codes = Striped<2, 4, 16>;
  using Element = Integer<8>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Q4_0> out) {
    if (source.importance != nullptr) {
      out.f16(0, Group<group_length>(source, 0).fit_scale(-8, 7));
      write_nearest_codes(source, out);
      return;
    }
    // Without importance, ggml's bytes are the standard.
    const float scale = extreme_value<block_length>(source.values) / -8;
    const float inverse = inverse_or_zero(scale);
    out.f16(0, scale);
    uint8_t codes[block_length];
    for (int i = 0; i < block_length; ++i)
      codes[i] = static_cast<uint8_t>(smaller(source.values[i] * inverse + 8.5F, 15.0F));
    out.codes(codes);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q4_0);
