// Which kernels could serve a request, judged from manifests alone.
#pragma once

#include "registry/index.hpp"

namespace qc::registry {

struct Wanted {
  const Operation* operation = nullptr;
  int32_t device_type = QC_CPU;
  std::string format;  // empty when the operation has none
  std::string kernel;  // empty for the best one; else "name" or "plugin/name"
};

// The kernels for this operation, device and format, best first. Throws an Error, saying what is on
// offer, when there are none or none has the name asked for.
std::vector<const Kernel*> rank_kernels(const Index& index, const Wanted& wanted);

// Why a ranked kernel does not fit, or nothing. arch is 0 on the CPU and while the GPU is unknown.
std::string objection(const Kernel& kernel, const Wanted& wanted, const Bindings& planned, int32_t arch);

}  // namespace qc::registry
