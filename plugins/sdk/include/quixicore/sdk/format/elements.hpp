// What a code means, and what its group does to it. Each `apply` fixes the order of rounding.
#pragma once

#include <quixicore/sdk/numbers.hpp>

namespace qc::sdk {

// The value is code - Zero.
template <int Zero = 0>
struct Integer {
  QC_HD static float value(uint32_t code) { return static_cast<float>(static_cast<int>(code) - Zero); }
};

// A sign, then exponent and mantissa fields, with subnormals and no infinity. With `TopIsNan` the largest
// magnitude is NaN, which the tensor-core kernels take as invalid data.
template <int ExponentBits, int MantissaBits, bool TopIsNan = false>
struct SmallFloat {
  static constexpr int bias = (1 << (ExponentBits - 1)) - 1;
  static constexpr uint32_t sign = 1U << (ExponentBits + MantissaBits);
  static constexpr uint32_t largest_code = sign - (TopIsNan ? 2 : 1);

  QC_HD static float value(uint32_t code) {
    const uint32_t magnitude = code & (sign - 1);
    uint32_t bits = (magnitude << (23 - MantissaBits)) + ((127U - bias) << 23);
    if (magnitude < 1U << MantissaBits)
      bits = float_bits(static_cast<float>(magnitude) * power_of_two(1 - bias - MantissaBits));
    if (magnitude > largest_code) bits = 0x7FC00000U;
    return float_from_bits(bits | ((code & sign) != 0 ? 0x80000000U : 0));
  }

  // Saturates. Ties go toward zero and there is no -0, as in the reference encoders.
  QC_HD static uint32_t nearest(float number) {
    const float magnitude = smaller(value(largest_code), fabsf(number));
    const int exponent = larger(static_cast<int>(float_bits(magnitude) >> 23) - 127, 1 - bias);
    const float steps = magnitude * power_of_two(MantissaBits - exponent);
    const auto whole = static_cast<uint32_t>(steps);
    const uint32_t code =
        ((exponent + bias - 1) << MantissaBits) + whole + (steps - static_cast<float>(whole) > 0.5F ? 1 : 0);
    return number < 0 && code != 0 ? code | sign : code;
  }
};

using E4M3 = SmallFloat<4, 3, true>;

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

}  // namespace qc::sdk
