// What a code means, and what its group does to it. Each `apply` fixes the order of rounding.
#pragma once

#include <quixicore/sdk/constants.hpp>

namespace qc::sdk {

// The value is code - Zero.
template <int Zero = 0>
struct Integer {
  static constexpr int zero = Zero;

  QC_HD static float value(uint32_t code) { return static_cast<float>(static_cast<int>(code) - Zero); }
};

// What a small float keeps at the top of its range. The tensor-core kernels take those codes as invalid data.
enum class Specials { none, nan, infinity_and_nan };

// A sign, then exponent and mantissa fields, with subnormals.
template <int ExponentBits, int MantissaBits, Specials Top = Specials::none>
struct SmallFloat {
  static constexpr int exponent_bits = ExponentBits;
  static constexpr int mantissa_bits = MantissaBits;
  static constexpr int bits = 1 + ExponentBits + MantissaBits;
  static constexpr int bias = (1 << (ExponentBits - 1)) - 1;
  static constexpr uint32_t sign = 1U << (bits - 1);
  static constexpr uint32_t largest_code =
      sign - 1 - (Top == Specials::infinity_and_nan ? 1U << MantissaBits : Top == Specials::nan);

  QC_HD static float value(uint32_t code) {
    const uint32_t magnitude = code & (sign - 1);
#ifdef __CUDA_ARCH__
    // As an f32 with a tiny exponent, which a GPU scales up at full speed.
    if constexpr (Top == Specials::none)
      return float_from_bits(magnitude << (23 - MantissaBits) | code >> (bits - 1) << 31) *
             power_of_two(127 - bias);
#endif
    uint32_t wide = (magnitude << (23 - MantissaBits)) + ((127U - bias) << 23);
    if (magnitude < 1U << MantissaBits)
      wide = float_bits(static_cast<float>(magnitude) * power_of_two(1 - bias - MantissaBits));
    if (magnitude > largest_code) wide = 0x7FC00000U;
    if (Top == Specials::infinity_and_nan && magnitude == largest_code + 1) wide = 0x7F800000U;
    return float_from_bits(wide | ((code & sign) != 0 ? 0x80000000U : 0));
  }

  QC_HD static float largest() { return value(largest_code); }

  // Saturates. Ties go toward zero and there is no -0, as in the reference encoders.
  QC_HD static uint32_t nearest(float number) {
    const uint32_t code = magnitude_code(number, [](float steps) {
      const auto whole = static_cast<int>(steps);
      return whole + (steps - static_cast<float>(whole) > 0.5F ? 1 : 0);
    });
    return number < 0 && code != 0 ? code | sign : code;
  }

  // Saturates. Ties go to even and zero keeps its sign, as the contract asks.
  QC_HD static uint32_t nearest_even(float number) {
    return magnitude_code(number, [](float steps) { return static_cast<int>(round_even(steps)); }) |
           (float_bits(number) >> 31) * sign;
  }

 private:
  template <class Round>
  QC_HD static uint32_t magnitude_code(float number, Round round) {
    const float magnitude = smaller(largest(), fabsf(number));
    const int exponent = larger(static_cast<int>(float_bits(magnitude) >> 23) - 127, 1 - bias);
    return ((exponent + bias - 1) << MantissaBits) + round(magnitude * power_of_two(MantissaBits - exponent));
  }
};

using E2M1 = SmallFloat<2, 1>;
using E4M3 = SmallFloat<4, 3, Specials::nan>;
using E5M2 = SmallFloat<5, 2, Specials::infinity_and_nan>;

// The value is Values[code], of up to 16 floats.
template <const auto& Values>
struct Table {
  using Entries = Constant<Values>;
  static constexpr bool ascends = [] {
    for (int i = 1; i < Entries::count; ++i) {
      if (Entries::array.entries[i] < Entries::array.entries[i - 1]) return false;
    }
    return true;
  }();

  QC_HD static float value(uint32_t code) { return Entries::at(code); }
};

// A table of 16 values for each row, which the format's entry(place, code) reads from a plane.
struct Codebook {};

// A code picks a row of 4 or 8 neighbouring weights. A row is one of `Rows`, whose hexadecimal digits, from
// the lowest, are the numbers of its weights' `Levels`. There are at most 8 of those.
template <const auto& LevelValues, const auto& RowDigits, int Width>
struct Lattice {
  using Levels = Constant<LevelValues>;
  using Rows = Constant<RowDigits>;
  static constexpr int width = Width;

  QC_HD static float value(uint32_t code, int position) {
    return Levels::at(bit_field(Rows::at(code), 4 * position, 3));
  }
};

// w = scale * value
struct Scale {
  static constexpr bool has_offset = false;
  float scale;

  [[nodiscard]] QC_HD float apply(float value) const { return scale * value; }
};

// w = scale * value + offset
struct ScaleOffset {
  static constexpr bool has_offset = true;
  float scale;
  float offset;

  [[nodiscard]] QC_HD float apply(float value) const { return scale * value + offset; }
};

// w = scale * (value - zero)
struct ScaleZero {
  static constexpr bool has_offset = true;
  float scale;
  float zero;

  [[nodiscard]] QC_HD float apply(float value) const { return scale * (value - zero); }
};

// 2^(code - 127), as ggml reads it: code 0 is a subnormal and code 255 is infinity.
QC_HD float e8m0_gguf_to_float(uint32_t code) { return float_from_bits(larger(code << 23, 0x400000U)); }

// The MX scale. Code 255 is NaN.
QC_HD float e8m0_to_float(uint32_t code) {
  return code == 255 ? float_from_bits(0x7FC00000U) : e8m0_gguf_to_float(code);
}

// E4M3 for codes 0 to 0x7E, in fewer instructions.
QC_HD float e4m3_scale_to_float(uint32_t code) {
  return f16_to_float(static_cast<uint16_t>(code << 7)) * 256;
}

}  // namespace qc::sdk
