#pragma once

#include "mask_ranges.hpp"
#include "merge_states.hpp"
#include "rope.hpp"
#include "tau_gate.hpp"
#include "vertical_slash.hpp"

namespace qc::attention {

template <class Device>
void add_rowwise_operations(Plugin& plugin) {
  add_jobs<Device, Rope<OneAxis>>(plugin, "rope");
  add_jobs<Device, Rope<ThreeAxes>>(plugin, "mrope");
  add_jobs<Device, MaskRanges>(plugin, "mask_ranges");
  add_jobs<Device, MergeStates>(plugin, "merge_attn_states");
  add_jobs<Device, TauGate>(plugin, "attention_tau_gate");
  add_jobs<Device, VerticalSlashIndex>(plugin, "vertical_slash_index");
}

void add_cuda_rowwise(Plugin& plugin);

}  // namespace qc::attention
