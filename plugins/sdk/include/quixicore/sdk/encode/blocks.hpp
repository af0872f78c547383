// Encoders for the common kinds of block.
#pragma once

#include <quixicore/sdk/encode/group.hpp>

namespace qc::sdk {

// Writes code(weight) for each of the block's weights.
template <class F, class Code>
QC_HD void write_codes(const Source& source, BlockWriter<F> out, Code code) {
  uint8_t codes[F::block_length];
  for (int i = 0; i < F::block_length; ++i) codes[i] = static_cast<uint8_t>(code(source.values[i]));
  out.codes(codes);
}

// Gives every weight the code nearest to it under the scales already written to the block.
template <class F, class Steps = LevelsOf<F>>
QC_HD void write_nearest_codes(const Source& source, BlockWriter<F> out) {
  uint8_t codes[F::block_length];
  QC_ROLLED
  for (int first = 0; first < F::block_length; first += F::group_length) {
    const auto group = F::group(Block(source, out.bytes), first / F::group_length);
    const float offset = group.apply(0);
    const float inverse = inverse_or_zero(group.scale);
    for (int i = first; i < first + F::group_length; ++i)
      codes[i] = static_cast<uint8_t>(Steps::nearest_code((source.values[i] - offset) * inverse));
  }
  out.codes(codes);
}

// Searches for the f16 scale, at that byte, of a block that is one group.
template <class F>
QC_HD void encode_with_scale(const Source& source, BlockWriter<F> out, int scale_at = 0) {
  const Group<F> group(source, 0);
  // A subnormal f16 can be far from the fit. Rounding up then at least clips nothing.
  const float fit = group.fit_scale();
  const auto candidate = [&](int trial) {
    return Scale{trial == 0 ? as_stored_f16(fit) : block_scale(fit, 1)};
  };
  out.f16(scale_at, fabsf(fit) >= 0x1p-14F ? fit : candidate(group.template best_of<2>(candidate)).scale);
  write_nearest_codes(source, out);
}

// The same for ternary weights, which leave code 3 unused.
template <class F>
QC_HD void encode_ternary_by_search(const Source& source, BlockWriter<F> out, int scale_at = 0) {
  out.f16(scale_at, Group<F, TernaryLevels>(source, 0).fit_ternary());
  write_nearest_codes<F, TernaryLevels>(source, out);
}

// For one ScaleZero group in a block, with its scale at byte 0 and its zero point at byte 2, both f16.
template <class F>
QC_HD void encode_with_zero_point(const Source& source, BlockWriter<F> out) {
  const ScaleOffset fit = Group<F>(source, 0).fit_affine();
  // Past 1024 steps from zero, an f16 zero point would be coarser than a step. This also gives a constant
  // block a scale.
  const float scale = block_scale(larger(fit.scale, fabsf(fit.offset) / 1024), 1);
  out.f16(0, scale);
  out.f16(2, -fit.offset * inverse_or_zero(scale));
  write_nearest_codes(source, out);
}

// The same with both in f32, at bytes 0 and 4.
template <class F>
QC_HD void encode_with_f32_zero_point(const Source& source, BlockWriter<F> out) {
  const ScaleOffset fit = Group<F>(source, 0).fit_affine();
  const float scale = larger(fit.scale, fabsf(fit.offset) / 1024);
  out.f32(0, scale);
  out.f32(4, -fit.offset * inverse_or_zero(scale));
  write_nearest_codes(source, out);
}

// For one ScaleOffset group in a block, with its scale at byte 0 and its offset at byte 2, both f16.
template <class F>
QC_HD void encode_with_offset(const Source& source, BlockWriter<F> out) {
  const ScaleOffset fit = Group<F>(source, 0).fit_affine();
  out.f16(0, fit.scale);
  out.f16(2, fit.offset);
  write_nearest_codes(source, out);
}

// For groups whose scales are whole multiples, from -Reach to Reach - 1, of the block's f16 scale. Calls
// put(group, multiple) for each, and returns that scale.
template <class F, int Reach, class Put>
QC_HD float fit_multiples(const Source& source, Put put) {
  constexpr int groups = F::block_length / F::group_length;
  float fits[groups];
  QC_ROLLED
  for (int g = 0; g < groups; ++g) fits[g] = Group<F>(source, g).fit_scale();
  const float scale = block_scale(extreme_value<groups>(fits), -Reach);
  QC_ROLLED
  for (int g = 0; g < groups; ++g) {
    const Group<F> weights(source, g);
    const auto near = [&](int trial) {
      return nearest_level(fits[g] * inverse_or_zero(scale) + nudge(trial), -Reach, Reach - 1);
    };
    const int best = weights.template best_of<3>([&](int trial) { return Scale{scale * near(trial)}; });
    put(g, static_cast<int>(near(best)));
  }
  return scale;
}

struct ScaleAndMinimum {
  float scale;
  float minimum;
};

// The same for w = scale * code - minimum, where each is a multiple, from 0 to Top, of an f16 of its own.
// Calls put(group, the scale's multiple, the minimum's).
template <class F, int Top, class Put>
QC_HD ScaleAndMinimum fit_affine_multiples(const Source& source, Put put) {
  constexpr int groups = F::block_length / F::group_length;
  float scales[groups];
  float minimums[groups];
  QC_ROLLED
  for (int g = 0; g < groups; ++g) {
    const ScaleOffset fit = Group<F>(source, g).fit_affine(false);
    scales[g] = larger(fit.scale, 0.0F);
    minimums[g] = larger(-fit.offset, 0.0F);
  }
  const ScaleAndMinimum unit{block_scale(extreme_value<groups>(scales), Top),
                             block_scale(extreme_value<groups>(minimums), Top)};
  QC_ROLLED
  for (int g = 0; g < groups; ++g) {
    const Group<F> weights(source, g);
    const auto near = [&](int trial) -> ScaleAndMinimum {
      return {nearest_level(scales[g] * inverse_or_zero(unit.scale) + nudge(trial % 3), 0, Top),
              nearest_level(minimums[g] * inverse_or_zero(unit.minimum) + nudge(trial / 3), 0, Top)};
    };
    const ScaleAndMinimum best = near(weights.template best_of<9>([&](int trial) {
      return ScaleOffset{unit.scale * near(trial).scale, -(unit.minimum * near(trial).minimum)};
    }));
    put(g, static_cast<uint32_t>(best.scale), static_cast<uint32_t>(best.minimum));
  }
  return unit;
}

}  // namespace qc::sdk
