// Picking scales and the nearest levels.
#pragma once

#include <quixicore/sdk/format.hpp>

namespace qc::sdk {

template <int Length>
QC_HD float largest_magnitude(const float* values) {
  int32_t largest = 0;  // Comparing bit patterns vectorises.
  for (int i = 0; i < Length; ++i)
    largest = larger(largest, static_cast<int32_t>(float_bits(values[i]) & 0x7FFFFFFFU));
  return float_from_bits(largest);
}

struct Span {
  float least;
  float most;
};

template <int Length>
QC_HD Span span_of(const float* values) {
  Span span{values[0], values[0]};
  for (int i = 0; i < Length; ++i) span = {smaller(span.least, values[i]), larger(span.most, values[i])};
  return span;
}

// The first of the values with the largest magnitude, sign kept.
template <int Length>
QC_HD float extreme_value(const float* values) {
  const uint32_t largest = float_bits(largest_magnitude<Length>(values));
  if (largest == 0) return 0;
  int first = Length;
  for (int i = 0; i < Length; ++i)
    first = smaller(first, (float_bits(values[i]) & 0x7FFFFFFFU) == largest ? i : Length);
  return values[first];
}

// 1 / value, or 0 when that would not be finite.
QC_HD float inverse_or_zero(float value) { return fabsf(value) > 1e-37F ? 1 / value : 0; }

QC_HD float nearest_level(float value, float low, float high) {
  return round_even(clamped(value, low, high));
}

// Ties go away from zero.
QC_HD int round_away(float value) { return static_cast<int>(value + copysignf(0.49999997F, value)); }

// 0, -1, 1, -2, 2, ...: the order in which to try a value's neighbours.
QC_HD float nudge(int trial) {
  const int distance = (trial + 1) / 2;
  return static_cast<float>(trial % 2 == 0 ? distance : -distance);
}

// A block's f16 scale for sub-scales up to `levels`. Rounding away from zero keeps the largest in range,
// even when the scale is subnormal.
QC_HD float block_scale(float largest, float levels) {
  const float exact = largest / levels;
  const float nearest = as_stored_f16(exact);
  const bool rounded_down = fabsf(nearest) < fabsf(exact) && fabsf(nearest) < f16_max;
  return rounded_down ? f16_to_float(float_to_f16(nearest) + 1) : nearest;
}

// The values that a format's codes can stand for, in the form that searches want.
template <class Element, int Bits>
struct Levels {
  static constexpr int count = 1 << Bits;

  QC_HD static float lowest() {
    if constexpr (is_float) return -Element::largest();
    return Element::value(0);
  }
  QC_HD static float highest() { return Element::value(highest_code()); }
  // Between the two highest.
  QC_HD static float last_step() { return highest() - Element::value(highest_code() - 1); }

  QC_HD static uint32_t nearest_code(float value) {
    if constexpr (is_float) {
      return Element::nearest(value);
    } else if constexpr (is_integer) {
      return static_cast<uint32_t>(nearest(value) - lowest());
    } else {
      uint32_t code = 0;
      QC_UNROLL
      for (int i = 1; i < count; ++i) code += value > midpoint(i) ? 1 : 0;
      return code;
    }
  }

  QC_HD static float nearest(float value) {
    if constexpr (is_float) {
      return Element::value(Element::nearest(value));
    } else if constexpr (is_integer) {
      return nearest_level(value, lowest(), highest());
    } else {
      float level = lowest();
      QC_UNROLL
      for (int i = 1; i < count; ++i)
        level += value > midpoint(i) ? Element::value(i) - Element::value(i - 1) : 0;
      return level;
    }
  }

 private:
  static constexpr bool is_float = requires { Element::largest_code; };
  static constexpr bool is_integer = requires { Element::zero; };

  QC_HD static constexpr uint32_t highest_code() {
    if constexpr (is_float) return Element::largest_code;
    return count - 1;
  }
  QC_HD static float midpoint(int code) {
    if constexpr (requires { Element::ascends; })
      static_assert(Element::ascends, "the SDK's encoders need a Table whose values ascend");
    return (Element::value(code - 1) + Element::value(code)) / 2;
  }
};

template <class F>
using LevelsOf = Levels<typename F::Element, F::Codes::bits>;

// -1, 0 and 1, as codes 0 to 2.
struct TernaryLevels : Levels<Integer<1>, 2> {
  QC_HD static float highest() { return 1; }
  QC_HD static float nearest(float value) { return nearest_level(value, -1, 1); }
  QC_HD static uint32_t nearest_code(float value) { return static_cast<uint32_t>(nearest(value) + 1); }
};

}  // namespace qc::sdk
