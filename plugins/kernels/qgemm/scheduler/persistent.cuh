// For the Hopper main loop, in the order of HopperSchedule. A persistent block takes every gridDim.x-th tile.
// The others take one, and a cluster of them may split its K.
#pragma once

#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

template <bool IsPersistent>
class HopperScheduler {
 public:
  using Params = HopperParams;
  static constexpr bool is_persistent = IsPersistent;

  WorkTile tile;

  QC_DEVICE explicit HopperScheduler(const Params& params) : params_(params) {
    number_ = blockIdx.x >> (__ffs(params.config.split_k) - 1);
    tile.k = params.schedule.k_split[blockIdx.x & (params.config.split_k - 1)];
  }

  // These two are for a whole warp. They pass over tiles that have no work, and are false when none is left.
  QC_DEVICE bool start() {
    if (params_.problem.block_expert != nullptr) wait_for_previous_kernel();
    return seek();
  }

  QC_DEVICE bool next() {
    if (is_last()) return false;
    number_ += gridDim.x;
    return seek();
  }

  [[nodiscard]] QC_DEVICE bool is_last() const {
    return !IsPersistent || number_ + gridDim.x >= params_.schedule.tiles;
  }

 private:
  QC_DEVICE bool seek() {
    for (;; number_ += gridDim.x) {
      const TilePlace place = params_.schedule.locate(number_, IsPersistent ? params_.config.multicast : 1);
      const Share n_tiles = params_.schedule.n_tiles_of(place.block_n);
      tile = {params_.problem.token_tile(place.token_tile), n_tiles.begin, n_tiles.end - n_tiles.begin,
              tile.k};
      tile.tokens.count = uniform(tile.tokens.count);
      if (tile.tokens.count > 0 && (IsPersistent || tile.n_tiles > 0)) return true;
      if (is_last()) return false;
    }
  }

  const Params& params_;
  uint32_t number_;
};

}  // namespace qc::kernels
