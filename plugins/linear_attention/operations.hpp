#pragma once

#include "delta_decode.hpp"

namespace qc::linear {

template <class Device>
void add_rowwise_operations(Plugin& plugin) {
  add_jobs<Device, Convolve, StoreHistory>(plugin, "gdn_short_conv");
  add_jobs<Device, PrepareQkv>(plugin, "gdn_qkv_prepare");
  add_jobs<Device, DecayAndBeta>(plugin, "gdn_gate_beta");
  add_jobs<Device, GatedRmsNorm>(plugin, "gdn_gated_rmsnorm");
  add_jobs<Device, MixToken, StepState>(plugin, "gdn_decode");
}

void add_cuda_rowwise(Plugin& plugin);

}  // namespace qc::linear
