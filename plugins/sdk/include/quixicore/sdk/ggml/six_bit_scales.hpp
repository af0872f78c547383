// The 16 bytes that start a block of ggml's Q4_K and Q5_K: an f16 scale and minimum, and 6-bit multiples of
// both for each of 8 groups.
//
// The words at 4 and 8 hold the multiples of groups 0 to 3, a byte each. Groups 4 to 7 have their top two
// bits in those bytes' spare bits, and their low four in the word at 12.
#pragma once

#include <quixicore/sdk/encode/blocks.hpp>

namespace qc::sdk::ggml {

QC_HD ScaleOffset six_bit_group(const Block& block, int index) {
  const uint32_t low = block.u32(12);
  const int shift = (index & 3) * 8;
  const auto multiple = [&](uint32_t word, int nibble) {
    if (index < 4) return field_as_float<0, 6>(word >> shift);
    return split_field_as_float<4, 6>(low >> (shift + nibble), word >> (shift + 2));
  };
  const uint32_t halves = block.u32(0);
  return {f16_to_float(halves) * multiple(block.u32(4), 0),
          -(f16_to_float(halves >> 16) * multiple(block.u32(8), 4))};
}

template <class F>
QC_HD void encode_with_six_bit_groups(const Source& source, BlockWriter<F> out) {
  const ScaleAndMinimum unit =
      fit_affine_multiples<F, 63>(source, [&](int index, uint32_t scale, uint32_t minimum) {
        const bool split = index >= 4;
        out.bytes[4 + index % 4] |= split ? scale >> 4 << 6 : scale;
        out.bytes[8 + index % 4] |= split ? minimum >> 4 << 6 : minimum;
        if (split) out.u8(12 + index % 4, (scale & 15) | (minimum & 15) << 4);
      });
  out.f16(0, unit.scale);
  out.f16(2, unit.minimum);
  write_nearest_codes(source, out);
}

}  // namespace qc::sdk::ggml
