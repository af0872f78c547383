#pragma once

#include <quixicore/quixicore.hpp>

namespace qc::host {

inline qc_gpu_info gpu_info(const Registry& registry, Device gpu) {
  qc_gpu_info info{};
  info.struct_size = QC_GPU_INFO_SIZE;
  check(registry.runtime().describe_gpu(gpu.ordinal, &info));
  return info;
}

}  // namespace qc::host
