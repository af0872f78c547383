// Activation functions and gated linear units, in f32.
#pragma once

#include <quixicore/sdk/numbers.hpp>

namespace qc::sdk {

// One of a family of functions, chosen at run time with little code in the kernel.
struct Activation {
  enum class Kind : int32_t { none, sigmoid_weighted, gelu_erf, relu };

  Kind kind = Kind::none;
  float linear = 0;  // sigmoid_weighted is x * sigmoid(linear * x + cubic * x^3)
  float cubic = 0;

  static constexpr Activation swish(float slope = 1) { return {Kind::sigmoid_weighted, slope, 0}; }
  // x/2 * (1 + tanh(u)) equals x * sigmoid(2u), which does not cancel for negative x.
  static constexpr Activation gelu_tanh() {
    return {Kind::sigmoid_weighted, 1.5957691216F, 1.5957691216F * 0.044715F};
  }

  QC_HD float operator()(float x) const {
    if (kind == Kind::none) return x;
    if (kind == Kind::relu) return x < 0 ? 0 : x;
    if (kind == Kind::gelu_erf) return 0.5F * x * (1 + erff(x * 0.70710678F));
    const float exponent = -x * (cubic == 0 ? linear : linear + cubic * x * x);
#ifdef __CUDA_ARCH__
    return __fdividef(x, 1 + __expf(exponent));
#else
    return x / (1 + expf(exponent));
#endif
  }
};

// activation(min(gate, limit)) * (shift + clamp(up, -limit, limit))
struct Glu {
  Activation activation;
  float limit = INFINITY;
  float shift = 0;

  QC_HD float operator()(float gate, float up) const {
    return activation(smaller(gate, limit)) * (shift + clamped(up, -limit, limit));
  }
};

}  // namespace qc::sdk
