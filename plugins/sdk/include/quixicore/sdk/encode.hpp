// Searches that encoders share. They run on the host and the device, and give the same bits on both.
#pragma once

#include <quixicore/sdk/format.hpp>

namespace qc::sdk {

// The first of the values with the largest magnitude, sign kept.
template <int Length>
QC_HD float extreme_value(const float* values) {
  uint32_t largest = 0;
  for (int i = 0; i < Length; ++i) largest = larger(largest, float_bits(values[i]) & 0x7FFFFFFFU);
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

// Of candidate(0) to candidate(count - 1), the first with the least cost.
template <class Candidate, class Cost>
QC_HD auto least_of(int count, Candidate candidate, Cost cost) {
  auto best = candidate(0);
  float least = INFINITY;
  QC_ROLLED
  for (int trial = 0; trial < count; ++trial) {
    const float own = cost(candidate(trial));
    if (own < least) {
      least = own;
      best = candidate(trial);
    }
  }
  return best;
}

// Weights that share a scale, and how much the error of each matters.
template <int Length>
class Group {
 public:
  QC_HD Group(const Source& source, int index) : values_(source.values + index * Length) {
    float largest = 0;
    for (int i = 0; i < Length; ++i) {
      weights_[i] = source.importance != nullptr ? source.importance[index * Length + i] : 1;
      largest = larger(largest, weights_[i]);
    }
    // Only ratios matter. The floor keeps columns of no importance close to their values too.
    const float inverse = inverse_or_zero(largest);
    for (float& weight : weights_) weight = weight * inverse + 1e-6F;
  }

  // The weighted squared error with every value at its nearest level.
  [[nodiscard]] QC_HD float error(ScaleOffset fit, int low, int high) const {
    const float inverse = inverse_or_zero(fit.scale);
    float terms[Length];
    for (int i = 0; i < Length; ++i) {
      const float miss = fit.apply(nearest_level((values_[i] - fit.offset) * inverse, static_cast<float>(low),
                                                 static_cast<float>(high))) -
                         values_[i];
      terms[i] = weights_[i] * miss * miss;
    }
    return total(terms);
  }

  // The best scale for levels low to high, where -low >= high. Each trial maps the extreme value near one
  // end of the range, picks the nearest levels and refits the scale to them.
  [[nodiscard]] QC_HD float fit_scale(int low, int high) const {
    const float extreme = extreme_value<Length>(values_);
    const float unit = inverse_or_zero(extreme);
    const float spacing = 0.1F + 0.004F * static_cast<float>(-low);
    float best_scale = extreme / static_cast<float>(low);
    float best_gain = 0;
    QC_ROLLED
    for (int trial = 0; trial < 24; ++trial) {
      const float end = trial < 18 ? static_cast<float>(low) + spacing * static_cast<float>(trial - 8)
                                   : static_cast<float>(high) + 2 * spacing * static_cast<float>(trial - 21);
      const Moments sums = moments(0, unit, end, low, high);
      if (sums.qq > 0 && sums.qx * sums.qx > best_gain * sums.qq) {
        best_gain = sums.qx * sums.qx / sums.qq;
        best_scale = extreme * (sums.qx / sums.qq);
      }
    }
    return best_scale;
  }

  // The best scale and offset for levels 0 to top. Each trial stretches the values' range over about that
  // many levels, picks the nearest and solves the least-squares problem for them.
  [[nodiscard]] QC_HD ScaleOffset fit_affine(int top, bool offset_may_be_positive) const {
    float least = values_[0];
    float most = values_[0];
    for (int i = 0; i < Length; ++i) {
      least = smaller(least, values_[i]);
      most = larger(most, values_[i]);
    }
    if (!offset_may_be_positive) least = smaller(least, 0.0F);
    const float range = smaller(most - least, 1e38F);
    const float unit = inverse_or_zero(range);
    if (unit == 0) return {0, least};

    // From here on the values count from `least` in units of `range`.
    float terms[Length];
    for (int i = 0; i < Length; ++i) terms[i] = weights_[i] * ((values_[i] - least) * unit);
    const float sum_x = total(terms);
    const float sum_w = total(weights_);
    const float highest_offset = offset_may_be_positive ? INFINITY : -least * unit;
    ScaleOffset best{1 / static_cast<float>(top), 0};
    float best_gain = 0;
    QC_ROLLED
    for (int trial = 0; trial < 42; ++trial) {
      // The spare or missing levels go to the top, to both ends or to the bottom.
      const int step = trial / 3;
      const float levels = static_cast<float>(top) + 0.2F * static_cast<float>(step - 5);
      const float below = 0.5F * static_cast<float>(trial % 3) * (levels - static_cast<float>(top));
      const Moments sums = moments(least, unit, levels, 0, top, -below);
      const float determinant = sum_w * sums.qq - sums.q * sums.q;
      if (!(determinant > 1e-5F * sum_w * sums.qq)) continue;
      ScaleOffset fit{0, smaller((sums.qq * sum_x - sums.q * sums.qx) / determinant, highest_offset)};
      fit.scale = (sums.qx - fit.offset * sums.q) / sums.qq;
      const float gain =
          fit.scale * (sums.qx - fit.offset * sums.q) + fit.offset * (2 * sum_x - fit.offset * sum_w);
      if (gain > best_gain) {
        best_gain = gain;
        best = fit;
      }
    }
    return {best.scale * range, best.offset * range + least};
  }

 private:
  // Weighted sums over levels q and normalised values x.
  struct Moments {
    float q, qq, qx;
  };

  // With x = (value - origin) * unit and q the level nearest to x * levels + shift.
  [[nodiscard]] QC_HD Moments moments(float origin, float unit, float levels, int low, int high,
                                      float shift = 0) const {
    float q[Length];
    float qq[Length];
    float qx[Length];
    for (int i = 0; i < Length; ++i) {
      const float x = (values_[i] - origin) * unit;
      const float level =
          nearest_level(x * levels + shift, static_cast<float>(low), static_cast<float>(high));
      q[i] = weights_[i] * level;
      qq[i] = q[i] * level;
      qx[i] = q[i] * x;
    }
    return {total(q), total(qq), total(qx)};
  }

  // In a fixed order that also vectorises.
  QC_HD static float total(const float (&terms)[Length]) {
    float lanes[4] = {};
    for (int i = 0; i < Length; i += 4) {
      for (int lane = 0; lane < 4; ++lane) lanes[lane] += terms[i + lane];
    }
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
  }

  const float* values_;
  float weights_[Length];
};

// Gives every weight the code nearest to it under the scales already written to the block. For formats
// whose element is an Integer.
template <class F>
QC_HD void write_nearest_codes(const Source& source, BlockWriter<F> out) {
  const float lowest = F::Element::value(0);
  uint8_t codes[F::block_length];
  QC_ROLLED
  for (int first = 0; first < F::block_length; first += F::group_length) {
    const auto group = F::group(Block(source, out.bytes), first / F::group_length);
    const float offset = group.apply(lowest);
    const float inverse = inverse_or_zero(group.scale);
    for (int i = first; i < first + F::group_length; ++i) {
      const float steps = inverse == 0 ? -lowest : (source.values[i] - offset) * inverse;
      codes[i] = static_cast<uint8_t>(nearest_level(steps, 0, (1 << F::Codes::bits) - 1));
    }
  }
  out.codes(codes);
}

// A block's f16 scale for sub-scales up to `levels`. Rounding away from zero keeps the largest in range,
// even when the scale is subnormal.
QC_HD float block_scale(float largest, float levels) {
  const float exact = largest / levels;
  const float nearest = as_stored_f16(exact);
  const bool rounded_down = fabsf(nearest) < fabsf(exact) && fabsf(nearest) < f16_max;
  return rounded_down ? f16_to_float(float_to_f16(nearest) + 1) : nearest;
}

// For one ScaleZero group in a block, with its scale at byte 0 and its zero point at byte 2, both f16.
template <class F>
QC_HD void encode_with_zero_point(const Source& source, BlockWriter<F> out) {
  const ScaleOffset fit = Group<F::block_length>(source, 0).fit_affine((1 << F::Codes::bits) - 1, true);
  // Past 1024 steps from zero, an f16 zero point would be coarser than a step. This also gives a constant
  // block a scale.
  const float scale = block_scale(larger(fit.scale, fabsf(fit.offset) / 1024), 1);
  out.f16(0, scale);
  out.f16(2, -fit.offset * inverse_or_zero(scale));
  write_nearest_codes(source, out);
}

}  // namespace qc::sdk
