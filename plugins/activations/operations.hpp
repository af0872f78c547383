#pragma once

#include "elementwise.hpp"

namespace qc::activations {

template <class Device, class Streams = Device>
void add_rowwise_operations(Plugin& plugin) {
  add_jobs<Device, Softmax>(plugin, "softmax");
  add_jobs<Device, SoftmaxGradient>(plugin, "softmax_backward");
  add_jobs<Streams, Gelu>(plugin, "gelu");
  add_jobs<Streams, GeluGradient>(plugin, "gelu_backward");
  add_jobs<Streams, Gated>(plugin, "glu");
  add_jobs<Streams, ClampedSwiglu>(plugin, "swiglu_oai");
  add_jobs<Streams, SigmoidGated>(plugin, "sigmoid_mul");
  add_jobs<Streams, GatedGradient>(plugin, "glu_backward");
  add_jobs<Device, GatedAndQuantized>(plugin, "glu_quant");
}

void add_cuda_rowwise(Plugin& plugin);

}  // namespace qc::activations
