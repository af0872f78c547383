// ggml's Q6_K: 16 groups, each with a signed 8-bit multiple of the block's scale.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Q6_K {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 210;
  static constexpr int group_length = 16;
  using Codes = Joined<Striped<0, 4, 64>, Striped<128, 2, 32>>;
  using Element = Integer<32>;

  static constexpr int groups = block_length / group_length;
  static constexpr int multiples_at = 192;
  static constexpr int scale_at = 208;

  QC_HD static Scale group(const Block& block, int index) {
    return {block.f16(scale_at) * static_cast<float>(block.i8(multiples_at + index))};
  }

  QC_HD static void encode(const Source& source, BlockWriter<Q6_K> out) {
    float fits[groups];
    QC_ROLLED
    for (int g = 0; g < groups; ++g) fits[g] = Group<group_length>(source, g).fit_scale(-32, 31);
    const float scale = block_scale(extreme_value<groups>(fits), -128);
    out.f16(scale_at, scale);
    QC_ROLLED
    for (int g = 0; g < groups; ++g) {
      const Group<group_length> weights(source, g);
      const float nearest = nearest_level(fits[g] * inverse_or_zero(scale), -128, 127);
      const float best = least_of(
          3, [&](int trial) { return clamped(nearest + nudge(trial), -128.0F, 127.0F); },
          [&](float multiple) {
            return weights.error({scale * multiple, 0}, -32, 31);
          });
      out.u8(multiples_at + g, static_cast<int>(best));
    }
    write_nearest_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q6_K);
