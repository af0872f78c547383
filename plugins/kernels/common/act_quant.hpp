// The rules by which activations become int8 or fp8 codes. They give the same bits on the host and the
// device.
#pragma once

#include <quixicore/sdk/numbers.hpp>

namespace qc::kernels {
using namespace sdk;

QC_HD bool is_valid_scale(float scale) { return is_finite(scale) && scale >= 0; }

// Whatever a bad scale meets becomes NaN.
QC_HD float valid_or_nan(float scale) { return is_valid_scale(scale) ? scale : NAN; }

// For a value that int8 cannot hold. The symmetric rule gives it to no other.
inline constexpr uint8_t invalid_integer_code = 0x80;

// For QC_I8, QC_E4M3 or QC_E5M2.
QC_HD constexpr float largest_code_value(qc_dtype codes) {
  if (codes == QC_I8) return 127;
  return codes == QC_E4M3 ? 448 : 57344;
}

// Rounds to nearest, ties to even. Saturates, infinity too, and keeps the sign of zero.
QC_HD uint8_t float_to_fp8(float value, qc_dtype codes) {
  const bool e4m3 = codes == QC_E4M3;
  if (is_nan(value)) return e4m3 ? 0x7F : 0x7D;
  const int dropped_bits = e4m3 ? 20 : 21;
  const int bias = e4m3 ? 7 : 15;
  const float magnitude = smaller(fabsf(value), largest_code_value(codes));
  uint32_t code = 0;
  if (magnitude < power_of_two(1 - bias)) {
    // Adding this makes the adder round to the spacing of the subnormals.
    const float anchor = power_of_two(1 - bias + dropped_bits);
    code = float_bits(magnitude + anchor) - float_bits(anchor);
  } else {
    const uint32_t bits = float_bits(magnitude) - (static_cast<uint32_t>(127 - bias) << 23);
    code = (bits + (1U << (dropped_bits - 1)) - 1 + bit_field(bits, dropped_bits, 1)) >> dropped_bits;
  }
  return static_cast<uint8_t>(code | (float_bits(value) >> 24 & 0x80U));
}

// The least power of two at or above a scale. Zero stays zero.
QC_HD float raised_to_power_of_two(float scale) {
  const float to_normal = scale < 0x1p-126F ? 0x1p24F : 1;
  return float_from_bits((float_bits(scale * to_normal) + 0x7FFFFFU) & 0x7F800000U) / to_normal;
}

// The least and the greatest of some values. The order in which they come makes no difference.
struct ValueRange {
  float low;
  float high;

  QC_HD static ValueRange empty() { return {INFINITY, -INFINITY}; }
  // Of values among which one has no code.
  QC_HD static ValueRange spoilt() { return {-INFINITY, INFINITY}; }
  [[nodiscard]] QC_HD bool is_spoilt() const { return high == INFINITY; }

  QC_HD void include(ValueRange other) {
    low = smaller(low, other.low);
    high = larger(high, other.high);
  }
};

// A code means scale * (code - zero).
struct Scaling {
  float scale;
  int32_t zero;
};

struct QuantRule {
  qc_dtype codes;  // QC_I8, QC_E4M3 or QC_E5M2
  bool asymmetric;
  bool pow2_scale;
  float amax_floor;

  // fp8 has codes for NaN and for overflow; int8 has none.
  [[nodiscard]] QC_HD bool accepts(float value) const { return codes != QC_I8 || is_finite(value); }
  [[nodiscard]] QC_HD ValueRange range_of(float value) const {
    if (is_finite(value)) return {value, value};
    return accepts(value) ? ValueRange::empty() : ValueRange::spoilt();
  }

  [[nodiscard]] QC_HD float lowest_integer() const { return asymmetric ? -128 : -127; }

  // A range too narrow for an f32 scale or an i32 zero counts as constant, and takes the symmetric rule.
  [[nodiscard]] QC_HD Scaling scaling(ValueRange range) const {
    if (asymmetric && range.low < range.high) {
      const float width = range.high - range.low;
      const float scale = is_finite(width) ? width / 255 : (range.high / 2 - range.low / 2) / 127.5F;
      const float zero = rintf(-128 - range.low / scale);
      if (fabsf(zero) < 0x1p31F) return {scale, static_cast<int32_t>(zero)};
    }
    const float scale = symmetric_scale(larger(range.high, -range.low));
    return {range.is_spoilt() ? NAN : scale, 0};
  }

  [[nodiscard]] QC_HD float symmetric_scale(float magnitude) const {
    const float scale = larger(amax_floor, magnitude) / largest_code_value(codes);
    return pow2_scale ? raised_to_power_of_two(scale) : scale;
  }

  // NaN stays NaN under any scale, and a scale of NaN spoils every value.
  [[nodiscard]] QC_HD uint8_t encode(float value, Scaling by) const {
    if (!accepts(value) || !accepts(by.scale)) return invalid_integer_code;
    if (by.scale == 0 && !is_nan(value)) return 0;
    const float quotient = value / by.scale;
    if (codes != QC_I8) return float_to_fp8(quotient, codes);
    const float level = rintf(quotient) + static_cast<float>(by.zero);
    return static_cast<uint8_t>(static_cast<int>(fminf(fmaxf(level, lowest_integer()), 127)));
  }
};

}  // namespace qc::kernels
