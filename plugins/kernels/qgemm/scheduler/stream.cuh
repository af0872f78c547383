// For the streaming main loop. The grid is (split-K, N). A cluster takes an equal run of all n-tiles, expert
// after expert, and walks through it in passes of one n-tile for each warp along N.
#pragma once

#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

class StreamScheduler {
 public:
  using Params = StreamParams;
  static constexpr bool is_persistent = true;

  WorkTile tile;

  QC_DEVICE explicit StreamScheduler(const Params& params)
      : params_(params), left_(params.schedule.n_split[blockIdx.y]) {
    const auto k_blocks = static_cast<uint32_t>(params.problem.k_blocks);
    tile.k.begin = k_blocks * blockIdx.x >> params.config.split_k_bits;
    tile.k.end = k_blocks * (blockIdx.x + 1) >> params.config.split_k_bits;
  }

  // These two are for a whole warp. They pass over tiles that have no work, and are false when none is left.
  QC_DEVICE bool start() {
    if (params_.problem.block_expert != nullptr) {
      wait_for_previous_kernel();
      left_ = share_of_used_tiles();
    }
    return next();
  }

  QC_DEVICE bool next() {
    const Problem& problem = params_.problem;
    while (left_.begin < left_.end) {
      const int token_tile = params_.schedule.by_n_tiles.quotient(left_.begin);
      tile.tokens = problem.token_tile(token_tile);
      tile.tokens.count = uniform(tile.tokens.count);
      tile.first_n_tile = left_.begin - token_tile * problem.n_tiles;
      tile.n_tiles = smaller(left_.end - left_.begin, problem.n_tiles - tile.first_n_tile);
      if (tile.tokens.count > 0) tile.n_tiles = smaller(tile.n_tiles, params_.config.warps_n);
      left_.begin += tile.n_tiles;
      if (tile.tokens.count > 0) return true;
    }
    return false;
  }

  [[nodiscard]] QC_DEVICE bool is_last() const { return left_.begin == left_.end; }

  // Of the warps that are i-th along N.
  [[nodiscard]] QC_DEVICE WarpWork work_of(int i) const {
    return {tile.tokens.expert(), tile.first_n_tile + i, 0, tile.tokens.count};
  }

 private:
  // Blocks of rows that have no expert usually come last. Clusters that got only those would stand idle.
  [[nodiscard]] QC_DEVICE Share share_of_used_tiles() const {
    const Problem& problem = params_.problem;
    const StreamConfig& config = params_.config;
    int used = 0;
#pragma unroll 4
    for (int block = lane_index(); block < problem.by_tiles_per_block.quotient(problem.token_tiles);
         block += 32)
      used = problem.expert_of(block) >= 0 ? block + 1 : used;
    const int all = __reduce_max_sync(~0U, used) * problem.tiles_per_block * problem.n_tiles;
    // A share that ends within an expert costs a pass more, so whole passes are dealt if that is nearly even.
    const bool by_passes =
        problem.n_tiles % config.warps_n == 0 && all >= round_up(all, config.grid_n * config.warps_n) / 5 * 4;
    return EvenSplit(all, config.grid_n, by_passes ? config.warps_n : problem.n_tile_granule())[blockIdx.y];
  }

  const Params& params_;
  Share left_;
};

}  // namespace qc::kernels
