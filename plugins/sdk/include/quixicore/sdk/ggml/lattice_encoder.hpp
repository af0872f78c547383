// The encoder of ggml's lattice formats. A block has 256 weights and an f16 scale, and a group's scale is
// an odd multiple of that.
#pragma once

#include <quixicore/sdk/encode/lattice.hpp>

namespace qc::sdk::ggml {

struct LatticeRecipe {
  int multiples = 16;  // A group's scale is unit * (2 * sub-scale + 1) times the block's.
  float unit = 1;
  int shift_length = 0;  // So many weights share a shift of 1/8, up or down; 0 for none.
  int trials = 6;        // of each group's scale
};

template <class F, class Element, LatticeRecipe Recipe>
class LatticeEncoder {
  static constexpr int length = 256;
  static constexpr int width = Element::width;
  static constexpr int groups = length / F::group_length;
  static constexpr int group_codes = F::group_length / width;
  static constexpr int sign_bits = detail::code_run<F>.sign_bits;
  static constexpr int levels = Element::Levels::count;

 public:
  // A group's codes. Its weighted squared error at a scale s is a constant - 2 s qx + s^2 qq.
  struct Choice {
    uint16_t codes[group_codes];
    bool shifted_down[group_codes];
    float qq;
    float qx;
  };

  float scale = 0;
  uint8_t sub_scales[groups] = {};
  uint8_t signs[length / 8] = {};
  Choice choices[groups] = {};

  QC_HD explicit LatticeEncoder(const Source& source) {
    // Everything is measured against the largest weight, so that no sum overflows.
    const float largest = largest_magnitude<length>(source.values);
    if (inverse_or_zero(largest) == 0) return;
    read(source, 1 / largest);
    float fits[groups];
    QC_ROLLED
    for (int g = 0; g < groups; ++g) fits[g] = fit_scale(g);
    const float step = largest_magnitude<groups>(fits) / (2 * Recipe.multiples - 1);
    float qq = 0;
    float qx = 0;
    QC_ROLLED
    for (int g = 0; g < groups && step > 0; ++g) {
      const float multiple = choose_multiple(g, fits[g], step);
      qq += multiple * multiple * choices[g].qq;
      qx += multiple * choices[g].qx;
    }
    scale = qx * inverse_or_zero(qq) * largest / Recipe.unit;
  }

  // All but the scales.
  QC_HD void write_codes(BlockWriter<F> out) const {
    QC_ROLLED
    for (int i = 0; i < length / width; ++i) {
      const Choice& choice = choices[i / group_codes];
      const bool in_code = Recipe.shift_length == width && choice.shifted_down[i % group_codes];
      F::Codes::put(out.bytes, i, choice.codes[i % group_codes] + (in_code ? Element::Rows::count : 0));
    }
    if constexpr (sign_bits > 0) {
      QC_ROLLED
      for (int i = 0; i < length / 8; ++i) F::Signs::put(out.bytes, i, bit_field(signs[i], 0, sign_bits));
    }
  }

  template <class Field>
  QC_HD void write_sub_scales(BlockWriter<F> out) const {
    for (int g = 0; g < groups; ++g) Field::put(out.bytes, g, sub_scales[g]);
  }

 private:
  QC_HD void read(const Source& source, float unit) {
    const float per_importance =
        source.importance != nullptr ? inverse_or_zero(largest_magnitude<length>(source.importance)) : 0;
    QC_ROLLED
    for (int i = 0; i < length; ++i) {
      targets_[i] = source.values[i] * unit;
      // The floor keeps columns of no importance close to their values too.
      weights_[i] = per_importance != 0 ? source.importance[i] * per_importance + 1e-6F : 1;
    }
    QC_ROLLED
    for (int first = 0; first < (sign_bits > 0 ? length : 0); first += 8)
      signs[first / 8] = static_cast<uint8_t>(remove_signs<sign_bits>(targets_ + first, weights_ + first));
  }

  // Replaces `count` codes from `first`, and returns their sums.
  QC_HD Choice with_shift(Choice choice, int group, int first, int count, float inverse, bool down) const {
    const float shift = Recipe.shift_length == 0 ? 0 : down ? -0.125F : 0.125F;
    QC_ROLLED
    for (int code = first; code < first + count; ++code) {
      const int at = group * F::group_length + code * width;
      float scaled[width];
      for (int i = 0; i < width; ++i) scaled[i] = targets_[at + i] * inverse - shift;
      const uint32_t row = LatticeSearch<Element>::nearest(scaled, weights_ + at);
      choice.codes[code] = static_cast<uint16_t>(row);
      choice.shifted_down[code] = down;
      for (int i = 0; i < width; ++i) {
        const float level = Element::value(row, i) + shift;
        choice.qq += weights_[at + i] * level * level;
        choice.qx += weights_[at + i] * level * targets_[at + i];
      }
    }
    return choice;
  }

  QC_HD static float cost(const Choice& choice, float at_scale) {
    return at_scale * (at_scale * choice.qq - 2 * choice.qx);
  }

  QC_HD_CALLED Choice choose(int group, float at_scale) const {
    constexpr int together = Recipe.shift_length == 0 ? group_codes : Recipe.shift_length / width;
    const float inverse = 1 / larger(at_scale, 1e-12F);
    Choice choice{};
    QC_ROLLED
    for (int first = 0; first < group_codes; first += together) {
      const Choice up = with_shift(choice, group, first, together, inverse, false);
      if (Recipe.shift_length != 0) choice = with_shift(choice, group, first, together, inverse, true);
      if (Recipe.shift_length == 0 || cost(up, at_scale) <= cost(choice, at_scale)) choice = up;
    }
    return choice;
  }

  // Trials run from a scale that suits the typical weight to one that reaches past the largest.
  [[nodiscard]] QC_HD float fit_scale(int group) {
    const float* targets = targets_ + group * F::group_length;
    const float top = Element::Levels::at(levels - 1);
    const float largest = largest_magnitude<F::group_length>(targets);
    float mean = 0;
    for (int i = 0; i < F::group_length; ++i) mean += fabsf(targets[i]) / F::group_length;
    const float least = smaller(1.8F * mean, 0.85F * largest) / top;
    const float most = (sign_bits > 0 ? 1.3F : 0.9F) * largest / top;
    // Few lattices have a row that is all large, so a flat group may need the row that is all small.
    const bool is_flat = sign_bits > 0 && mean > 0.7F * largest;
    Choice& best = choices[group];
    QC_ROLLED
    for (int trial = 0; trial < Recipe.trials + (is_flat ? 1 : 0); ++trial) {
      const float between = least + (most - least) * static_cast<float>(trial) / (Recipe.trials - 1);
      const Choice choice = choose(group, trial < Recipe.trials ? between : mean / Element::Levels::at(0));
      if (trial == 0 || cost(choice, choice.qx / choice.qq) < cost(best, best.qx / best.qq)) best = choice;
    }
    return larger(best.qx / best.qq, 0.0F);
  }

  // Tries the odd multiples on both sides of the fit.
  QC_HD float choose_multiple(int group, float fit, float step) {
    const int below = clamped(static_cast<int>((fit / step - 1) / 2), 0, Recipe.multiples - 2);
    float least = INFINITY;
    QC_ROLLED
    for (int sub_scale = below; sub_scale < below + 2; ++sub_scale) {
      const float at_scale = step * static_cast<float>(2 * sub_scale + 1);
      const Choice choice = choose(group, at_scale);
      if (cost(choice, at_scale) >= least) continue;
      least = cost(choice, at_scale);
      choices[group] = choice;
      sub_scales[group] = static_cast<uint8_t>(sub_scale);
    }
    return static_cast<float>(2 * sub_scales[group] + 1);
  }

  float targets_[length];
  float weights_[length];
};

// For those whose scale comes first, and whose sub-scales are one field.
template <class SubScales, LatticeRecipe Recipe, class F>
QC_HD void encode_lattice(const Source& source, BlockWriter<F> out) {
  const LatticeEncoder<F, typename F::Element, Recipe> encoder(source);
  out.f16(0, encoder.scale);
  encoder.write_codes(out);
  encoder.template write_sub_scales<SubScales>(out);
}

// The scale of a group, given its block's.
QC_HD Scale odd_multiple(float scale, uint32_t sub_scale, float unit = 1) {
  return {exact_multiply_add(static_cast<float>(sub_scale), scale * (2 * unit), scale * unit)};
}

}  // namespace qc::sdk::ggml
