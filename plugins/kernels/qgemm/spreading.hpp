// Blocks that start early pair up on the SMs that come free first, and leave others idle.
#pragma once

#include <quixicore/sdk/cuda/launch.hpp>

namespace qc::kernels {
using namespace sdk;

struct PlannedGpu {
  int32_t ordinal = 0;
  int multiprocessors = 0;
  int shared_bytes_per_multiprocessor = 0;

  PlannedGpu() = default;
  explicit PlannedGpu(const Planning& planning)
      : ordinal(planning.raw().device.ordinal),
        multiprocessors(planning.raw().gpu->multiprocessors),
        shared_bytes_per_multiprocessor(planning.raw().gpu->shared_bytes_per_multiprocessor) {}
};

// Within a model, a grid that has an SM for each block takes over half of each. In a loop of like products it
// is better to leave room for the next.
inline Grid spread(const Call& call, const PlannedGpu& gpu, Grid grid) {
  if (call.launch().next_weights != nullptr &&
      static_cast<int>(grid.blocks.x * grid.blocks.y) <= gpu.multiprocessors)
    grid.shared_bytes = std::max(grid.shared_bytes, gpu.shared_bytes_per_multiprocessor / 2);
  return grid;
}

}  // namespace qc::kernels
