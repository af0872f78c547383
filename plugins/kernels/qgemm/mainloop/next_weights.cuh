// Keeps memory busy between two products.
#pragma once

#include <kernels/qgemm/prefetch.hpp>
#include <quixicore/sdk/cuda/cache_hints.cuh>
#include <quixicore/sdk/cuda/pipeline.cuh>

namespace qc::kernels {

// By one warp of each block, once it has asked for all its own weights.
QC_DEVICE void prefetch_next_weights([[maybe_unused]] const Problem& problem,
                                     [[maybe_unused]] const Prefetch& next) {
#if __CUDA_ARCH__ >= 900
  const int blocks = gridDim.x * gridDim.y;
  QC_ROLLED
  for (int run = lane_index() * blocks + blockIdx.y * gridDim.x + blockIdx.x; run < next.runs;
       run += 32 * blocks) {
    const int choice = run / next.runs_per_expert;
    const int expert = next.expert_bytes != 0 ? problem.expert_of(choice) : 0;
    if (expert < 0 || expert >= next.experts) continue;
    prefetch_bulk(
        next.data + expert * next.expert_bytes + int64_t{run - choice * next.runs_per_expert} * next.period,
        Prefetch::run_bytes);
  }
#endif
}

}  // namespace qc::kernels
