// The SDK's activations and gated units with their derivatives. With one or two inputs for each value, these
// are bound by instructions as much as by memory, so every one counts.
#pragma once

#include <quixicore/sdk/activations.hpp>

#include "quick_math.hpp"

namespace qc::activations {

// Finite, so that a cubic term of 0 stays 0.
QC_HD float limited_square(float x) { return fminf(x * x, 0x1p100F); }

// The sigmoid's argument, in powers of two.
QC_HD float exponent_of(const Activation& activation, float x) {
  return x * fmaf(log2_e * activation.cubic, limited_square(x), log2_e * activation.linear);
}

QC_HD float value_at(const Activation& activation, float x) {
  if (activation.kind != Activation::Kind::sigmoid_weighted) return activation(x);
  return x * inverse_of(1 + two_to_the(-exponent_of(activation, x)));
}

struct Tangent {
  float value;
  float slope;
};

QC_HD Tangent tangent_at(const Activation& activation, float x) {
  using enum Activation::Kind;
  if (activation.kind == relu) return {activation(x), x > 0 ? 1.0F : activation(x)};
  if (activation.kind == gelu_erf) {
    const float share = 0.5F * (1 + erff(x * 0.70710678F));
    return {x * share, share + x * 0.39894228F * exponential(-0.5F * x * x)};
  }
  // From the side on which the exponential is small, so that 1 - sigmoid does not cancel.
  const float exponent = exponent_of(activation, x);
  const float small = two_to_the(-fabsf(exponent));
  const float large_side = inverse_of(1 + small);
  const float small_side = small * large_side;
  const float sigmoid = exponent >= 0 ? large_side : small_side;
  const float steepness = fmaf(3 * activation.cubic, limited_square(x), activation.linear);
  return {x * sigmoid, small == 0 ? sigmoid : fmaf(x * small_side * large_side, steepness, sigmoid)};
}

struct GluSlopes {
  float of_gate;
  float of_up;
};

QC_HD GluSlopes slopes_at(const Glu& glu, float gate, float up) {
  const Tangent tangent = tangent_at(glu.activation, smaller(gate, glu.limit));
  return {gate >= glu.limit ? 0 : tangent.slope * (glu.shift + clamped(up, -glu.limit, glu.limit)),
          fabsf(up) >= glu.limit ? 0 : tangent.value};
}

}  // namespace qc::activations
