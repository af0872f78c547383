// ggml's Q4_K: 8 groups, each with 6-bit multiples of the block's scale and of its minimum.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Q4_K {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 144;
  static constexpr int group_length = 32;
  using Codes = Striped<16, 4, 32>;
  using Element = Integer<>;

  static constexpr int groups = block_length / group_length;

  // The words at 4 and 8 hold the multiples of groups 0 to 3, a byte each. Groups 4 to 7 have their top
  // two bits in those bytes' spare bits, and their low four in the word at 12.
  QC_HD static ScaleOffset group(const Block& block, int index) {
    const uint32_t low = block.u32(12);
    const auto multiple = [&](uint32_t word, uint32_t nibbles) {
      const uint32_t bytes = index < 4 ? word : (nibbles & 0x0F0F0F0F) | (word >> 2 & 0xF0F0F0F0);
      return static_cast<float>(bit_field(bytes, (index & 3) * 8, 6));
    };
    const uint32_t halves = block.u32(0);
    return {f16_to_float(halves) * multiple(block.u32(4), low),
            -(f16_to_float(halves >> 16) * multiple(block.u32(8), low >> 4))};
  }

  QC_HD static void encode(const Source& source, BlockWriter<Q4_K> out) {
    float scales[groups];
    float minimums[groups];
    QC_ROLLED
    for (int g = 0; g < groups; ++g) {
      const ScaleOffset fit = Group<group_length>(source, g).fit_affine(15, false);
      scales[g] = larger(fit.scale, 0.0F);
      minimums[g] = larger(-fit.offset, 0.0F);
    }
    const float scale = block_scale(extreme_value<groups>(scales), 63);
    const float minimum = block_scale(extreme_value<groups>(minimums), 63);
    out.f16(0, scale);
    out.f16(2, minimum);
    QC_ROLLED
    for (int g = 0; g < groups; ++g) {
      const Group<group_length> weights(source, g);
      const auto near = [&](int trial) -> Multiples {
        return {nearest_level(scales[g] * inverse_or_zero(scale) + nudge(trial % 3), 0, 63),
                nearest_level(minimums[g] * inverse_or_zero(minimum) + nudge(trial / 3), 0, 63)};
      };
      const auto error = [&](Multiples of) {
        return weights.error({scale * of.scale, -(minimum * of.minimum)}, 0, 15);
      };
      put_multiples(out.bytes, g, least_of(9, near, error));
    }
    write_nearest_codes(source, out);
  }

 private:
  struct Multiples {
    float scale;
    float minimum;
  };

  QC_HD static void put_multiples(uint8_t* bytes, int index, Multiples multiples) {
    const auto scale = static_cast<uint8_t>(multiples.scale);
    const auto minimum = static_cast<uint8_t>(multiples.minimum);
    const bool split = index >= 4;
    bytes[4 + index % 4] |= split ? scale >> 4 << 6 : scale;
    bytes[8 + index % 4] |= split ? minimum >> 4 << 6 : minimum;
    if (split) bytes[12 + index % 4] = (scale & 15) | (minimum & 15) << 4;
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q4_K);
