// One tile for each block. The grid is (token tiles times N, split-K), and token tiles vary fastest, so that
// blocks which share weights run together.
#pragma once

#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

class SplitKScheduler {
 public:
  using Params = AmpereParams;
  static constexpr bool is_persistent = false;

  WorkTile tile;

  QC_DEVICE explicit SplitKScheduler(const Params& params) : params_(params) {}

  QC_DEVICE bool start() {
    wait_for_previous_kernel();
    const uint32_t token_tiles = params_.problem.token_tiles;
    const Share n_tiles = params_.schedule.n_split[blockIdx.x / token_tiles];
    tile = {params_.problem.token_tile(blockIdx.x % token_tiles), n_tiles.begin, n_tiles.end - n_tiles.begin,
            params_.schedule.k_split[blockIdx.y]};
    return uniform(tile.tokens.count) > 0 && tile.n_tiles > 0;
  }

 private:
  const Params& params_;
};

}  // namespace qc::kernels
