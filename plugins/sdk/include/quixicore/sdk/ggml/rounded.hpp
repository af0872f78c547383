// ggml's encoders that round once, whose bytes are the standard. Each gives way to a search when asked.
#pragma once

#include <quixicore/sdk/encode/blocks.hpp>

namespace qc::sdk::ggml {

// Q4_0 and Q5_0: the extreme weight becomes the lowest level.
template <class F>
QC_HD void encode_symmetric(const Source& source, BlockWriter<F> out) {
  if (source.search) return encode_with_scale(source, out);
  constexpr float half = F::Element::zero;
  const float scale = extreme_value<F::block_length>(source.values) / -half;
  const float inverse = inverse_or_zero(scale);
  out.f16(0, scale);
  write_codes(source, out,
              [&](float weight) { return smaller(weight * inverse + (half + 0.5F), 2 * half - 1); });
}

// Q4_1 and Q5_1: the levels span the weights, with a scale at byte 0 and an offset at byte 2.
template <class F>
QC_HD void encode_affine(const Source& source, BlockWriter<F> out) {
  if (source.search) return encode_with_offset(source, out);
  constexpr float top = (1 << F::Codes::bits) - 1;
  const Span span = span_of<F::block_length>(source.values);
  const float scale = (span.most - span.least) / top;
  const float inverse = inverse_or_zero(scale);
  out.f16(0, scale);
  out.f16(2, span.least);
  write_codes(source, out,
              [&](float weight) { return smaller(top, (weight - span.least) * inverse + 0.5F); });
}

// TQ1_0, TQ2_0 and Q2_0: the largest magnitude is the scale, which keeps ternary weights exactly.
template <class F>
QC_HD void encode_ternary(const Source& source, BlockWriter<F> out, int scale_at) {
  if (source.search) return encode_ternary_by_search(source, out, scale_at);
  const float scale = largest_magnitude<F::block_length>(source.values);
  const float inverse = inverse_or_zero(scale);
  out.f16(scale_at, scale);
  write_codes(source, out, [&](float weight) { return round_away(weight * inverse) + 1; });
}

}  // namespace qc::sdk::ggml
