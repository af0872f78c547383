// The manifests' words for activations and gated units.
#pragma once

#include <quixicore/sdk/activations.hpp>
#include <quixicore/types.hpp>

#include <string>
#include <string_view>

namespace qc::kernels {
using namespace sdk;

inline Activation activation_named(std::string_view name) {
  if (name == "gelu_tanh" || name == "geglu") return Activation::gelu_tanh();
  if (name == "gelu_erf" || name == "geglu_erf") return {Activation::Kind::gelu_erf};
  if (name == "reglu") return {Activation::Kind::relu};
  if (name == "swiglu") return Activation::swish();
  if (name == "geglu_quick") return Activation::swish(1.702F);
  if (name == "none") return {};
  throw Error(QC_NOT_IMPLEMENTED, "this plugin does not know the activation " + std::string(name));
}

// Only swiglu_oai has a use for alpha, and only the two that clamp have one for limit.
inline Glu glu_named(std::string_view mode, float alpha, float limit) {
  if (mode == "swiglu_oai") return {Activation::swish(alpha), limit, 1};
  return mode == "swiglu_clamp" ? Glu{Activation::swish(), limit} : Glu{activation_named(mode)};
}

}  // namespace qc::kernels
