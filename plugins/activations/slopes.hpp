// The derivatives of the SDK's activations and gated units.
#pragma once

#include <quixicore/sdk/activations.hpp>

#include "softmax.hpp"

namespace qc::activations {

QC_HD float inverse_from_one_to_two(float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(1, x);
#else
  return 1 / x;
#endif
}

QC_HD float slope(const Activation& activation, float x) {
  using enum Activation::Kind;
  if (activation.kind == relu) return x > 0 ? 1 : 0;
  if (activation.kind == gelu_erf)
    return 0.5F * (1 + erff(x * 0.70710678F)) + x * 0.39894228F * exponential(-0.5F * x * x);
  const float cubic = activation.cubic == 0 ? 0 : activation.cubic * x * x;
  const float argument = x * (activation.linear + cubic);
  // From the side on which the exponential is small, so that 1 - sigmoid does not cancel.
  const float small = exponential(-fabsf(argument));
  const float large_side = inverse_from_one_to_two(1 + small);
  const float sigmoid = argument >= 0 ? large_side : small * large_side;
  if (small == 0) return sigmoid;
  return sigmoid + x * small * large_side * large_side * (activation.linear + 3 * cubic);
}

QC_HD float gate_slope(const Glu& glu, float gate, float up) {
  if (gate >= glu.limit) return 0;
  return slope(glu.activation, gate) * (glu.shift + clamped(up, -glu.limit, glu.limit));
}

QC_HD float up_slope(const Glu& glu, float gate, float up) {
  return fabsf(up) >= glu.limit ? 0 : glu.activation(smaller(gate, glu.limit));
}

}  // namespace qc::activations
