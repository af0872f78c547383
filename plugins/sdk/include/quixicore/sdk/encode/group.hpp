// Fitting a scale, and perhaps an offset, to the weights that share them.
//
// Every search runs its trials side by side. That vectorises, and each sum still has one fixed order.
#pragma once

#include <quixicore/sdk/encode/rounding.hpp>

namespace qc::sdk {

// Weights that share a scale, and how much the error of each matters.
template <class F, class Steps = LevelsOf<F>>
class Group {
  static constexpr int length = F::group_length;

 public:
  QC_HD Group(const Source& source, int index) : values_(source.values + index * length) {
    for (float& weight : weights_) weight = 1;
    if (source.importance == nullptr) return;
    // Only ratios matter. The floor keeps columns of no importance close to their values too.
    const float* importance = source.importance + index * length;
    const float inverse = inverse_or_zero(largest_magnitude<length>(importance));
    for (int i = 0; i < length; ++i) weights_[i] = importance[i] * inverse + 1e-6F;
  }

  // Of candidate(0) to candidate(Count - 1), each a Scale or a ScaleOffset, the number of the first that
  // has the least weighted squared error when every value takes its nearest level.
  template <int Count, class Candidate>
  [[nodiscard]] QC_HD int best_of(Candidate candidate) const {
    constexpr int padded = round_up(Count, 4);
    float scales[padded];
    float offsets[padded];
    float inverses[padded];
    for (int t = 0; t < padded; ++t) {
      const auto fit = candidate(smaller(t, Count - 1));
      scales[t] = fit.scale;
      offsets[t] = fit.apply(0);
    }
    for (int t = 0; t < padded; ++t) inverses[t] = inverse_or_zero(scales[t]);
    float errors[padded] = {};
    QC_ROLLED
    for (int i = 0; i < length; ++i) {
      QC_VECTOR
      for (int t = 0; t < padded; ++t) {
        const float value = values_[i] - offsets[t];
        const float miss = scales[t] * Steps::nearest(value * inverses[t]) - value;
        errors[t] += weights_[i] * miss * miss;
      }
    }
    int best = 0;
    for (int t = 1; t < Count; ++t) best = errors[t] < errors[best] ? t : best;
    return best;
  }

  // The best scale, for levels that reach at least as far below zero as above. Each trial maps the extreme
  // value near one end of the range, picks the nearest levels and refits the scale to them.
  [[nodiscard]] QC_HD float fit_scale() const {
    const float low = Steps::lowest();
    const float high = Steps::highest();
    const float spacing = 0.1F * Steps::last_step() - 0.004F * low;
    constexpr int near_low = F::Codes::bits <= 3 ? 9 : 18;
    constexpr int near_high = near_low / 3;
    float ends[near_low + near_high];
    const float stride = spacing * 18 / near_low;
    constexpr int below_low = (near_low - 1) / 2;
    constexpr int below_high = near_high / 2;
    for (int t = 0; t < near_low; ++t) ends[t] = low + stride * static_cast<float>(t - below_low);
    for (int t = 0; t < near_high; ++t)
      ends[near_low + t] = high + 2 * stride * static_cast<float>(t - below_high);
    return best_scale(extreme_value<length>(values_), ends, 1 / low);
  }

  // The same for levels of -1, 0 and 1. Each trial puts the bound between 0 and 1 at a smaller share of
  // the largest magnitude.
  [[nodiscard]] QC_HD float fit_ternary() const {
    float ends[16] = {1};
    for (int t = 1; t < 16; ++t) ends[t] = 1.25F * ends[t - 1];
    return best_scale(largest_magnitude<length>(values_), ends, 1);
  }

  // The best scale and offset for levels that count from 0. Each trial stretches the values' range over
  // about that many levels, picks the nearest and solves the least-squares problem for them.
  [[nodiscard]] QC_HD ScaleOffset fit_affine(bool offset_may_be_positive = true) const {
    constexpr int trials = 36;
    const float top = Steps::highest();
    const Span span = span_of<length>(values_);
    const float least = offset_may_be_positive ? span.least : smaller(span.least, 0.0F);
    const float range = smaller(span.most - least, 1e38F);
    const float unit = inverse_or_zero(range);
    if (unit == 0) return {0, least};

    // The spare or missing levels go to the top, to both ends or to the bottom.
    float ends[trials];
    float shifts[trials];
    for (int t = 0; t < trials; ++t) {
      const int step = t / 3;
      const float spare = 0.2F * static_cast<float>(step - 4);
      ends[t] = top + spare;
      shifts[t] = -0.5F * static_cast<float>(t % 3) * spare;
    }
    // From here on the values count from `least` in units of `range`.
    const Moments<trials> sums = moments<true>(least, unit, ends, shifts);
    const float highest_offset = offset_may_be_positive ? INFINITY : -least * unit;
    ScaleOffset fits[trials];
    float gains[trials];
    for (int t = 0; t < trials; ++t) {
      const float determinant = sums.w * sums.qq[t] - sums.q[t] * sums.q[t];
      const float offset =
          smaller((sums.qq[t] * sums.x - sums.q[t] * sums.qx[t]) / determinant, highest_offset);
      const float rest = sums.qx[t] - offset * sums.q[t];
      fits[t] = {rest / sums.qq[t], offset};
      const float gain = fits[t].scale * rest + offset * (2 * sums.x - offset * sums.w);
      gains[t] = determinant > 1e-5F * sums.w * sums.qq[t] ? gain : 0;
    }
    const int best = first_largest(gains);
    const ScaleOffset fit = gains[best] > 0 ? fits[best] : ScaleOffset{1 / top, 0};
    return {fit.scale * range, fit.offset * range + least};
  }

 private:
  // Weighted sums over normalised values x and, for each trial, their levels q.
  template <int Trials>
  struct Moments {
    float w, x;
    float q[Trials], qq[Trials], qx[Trials];
  };

  // With x = (value - origin) * unit and q the level nearest to x * end + shift.
  template <bool Shifted, int Trials>
  [[nodiscard]] QC_HD Moments<Trials> moments(float origin, float unit, const float (&ends)[Trials],
                                              const float* shifts) const {
    Moments<Trials> sums{};
    QC_ROLLED
    for (int i = 0; i < length; ++i) {
      const float x = (values_[i] - origin) * unit;
      const float w = weights_[i];
      sums.w += w;
      sums.x += w * x;
      QC_VECTOR
      for (int t = 0; t < Trials; ++t) {
        const float level = Steps::nearest(Shifted ? x * ends[t] + shifts[t] : x * ends[t]);
        if (Shifted) sums.q[t] += w * level;
        sums.qq[t] += w * level * level;
        sums.qx[t] += w * level * x;
      }
    }
    return sums;
  }

  // In trial t the extreme value maps to the level ends[t].
  template <int Trials>
  [[nodiscard]] QC_HD float best_scale(float extreme, const float (&ends)[Trials], float otherwise) const {
    const Moments<Trials> sums = moments<false>(0, inverse_or_zero(extreme), ends, nullptr);
    float gains[Trials];
    for (int t = 0; t < Trials; ++t) gains[t] = sums.qx[t] * sums.qx[t] / larger(sums.qq[t], 1e-30F);
    const int best = first_largest(gains);
    return extreme * (gains[best] > 0 ? sums.qx[best] / sums.qq[best] : otherwise);
  }

  template <int Count>
  QC_HD static int first_largest(const float (&values)[Count]) {
    int best = 0;
    float largest = values[0];
    for (int i = 1; i < Count; ++i) {
      best = values[i] > largest ? i : best;
      largest = larger(largest, values[i]);
    }
    return best;
  }

  const float* values_;
  float weights_[length];
};

}  // namespace qc::sdk
