#pragma once

#include "backward.hpp"
#include "forward.hpp"
#include "heads.hpp"

namespace qc::norms {

template <class Device>
void add_span_operations(Plugin& plugin) {
  using enum Norm;
  add_jobs<Device, Normalise<rms>>(plugin, "rms_norm");
  add_jobs<Device, Normalise<layer>>(plugin, "layer_norm");
  add_jobs<Device, NormaliseAndQuantize>(plugin, "norm_quant");
  add_jobs<Device, InputGradient<rms>, ParameterGradients<rms>>(plugin, "rms_norm_backward");
  add_jobs<Device, InputGradient<layer>, ParameterGradients<layer>>(plugin, "layer_norm_backward");
  add_jobs<Device, NormaliseAndRotate>(plugin, "qk_norm_rope");
}

void add_cuda_spans(Plugin& plugin);

}  // namespace qc::norms
