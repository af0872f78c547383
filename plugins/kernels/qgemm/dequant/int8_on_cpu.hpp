// The int8 codes of weights on the CPU. It rounds wherever int8_dequantizer.cuh does, so that both devices
// multiply the same codes.
#pragma once

#include <kernels/qgemm/int8_rule.hpp>

namespace qc::kernels {

// f16's digits without its range, within which the GPU's decoders take care to stay.
inline float with_f16_digits(float value) {
  const uint32_t bits = float_bits(value);
  return float_from_bits((bits + 0xFFF + bit_field(bits, 13, 1)) & ~0x1FFFU);
}

// Of the block that starts at `first`, which must have no outer scale.
template <class F, class Codes>
void int8_codes_of_block(const Codes& codes, const Place& first, float inverse_scale, float* out) {
  if constexpr (DecodesWholeBlocks<F>) decode_codes<F, F::block_length>(codes, first, 0, out);
  for (int position = 0; position < F::block_length; position += rotated_cols) {
    float* const values = out + position;
    float scale = 1, offset = 0;
    bool has_offset = false;
    if constexpr (DecodesWholeBlocks<F>) {
      for (int i = 0; i < rotated_cols; ++i) values[i] *= inverse_scale;
    } else {
      const Block block = codes.block(first);
      const auto group = F::group(block, position / F::group_length);
      for (int i = 0; i < rotated_cols; i += 8) read_values<F, 8>(codes, block, position + i, values + i);
      scale = with_f16_digits(group.scale * inverse_scale);
      offset = with_f16_digits(group.apply(centre_value<F>) * inverse_scale);
      has_offset = GroupOf<F>::has_offset;
    }
    for (int i = 0; i < rotated_cols; ++i) values[i] = with_f16_digits(values[i] - centre_value<F>);
    rotate_weights(values);
    for (int i = 0; i < rotated_cols; ++i) {
      const float value = with_f16_digits(values[i]) * scale + (i == 0 ? offset : 0);
      values[i] = round_even(has_offset && i % 4 < 2 ? with_f16_digits(value) : value);
    }
  }
}

}  // namespace qc::kernels
