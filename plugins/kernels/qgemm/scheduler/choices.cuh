// For the streaming main loop, when a token's choices of experts are added up. A block takes an n-tile of y
// for one token at a time, and the warps along N each take that n-tile of another expert. The tokens of one
// n-tile follow each other, so an expert that two have chosen is still in L2. When the tiles are few, the two
// blocks of a cluster take half of the choices each, in one pass.
#pragma once

#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

class ChoicesScheduler {
 public:
  using Params = StreamParams;
  static constexpr bool is_persistent = true;

  WorkTile tile;  // Its tokens are choices, and it has an n-tile for each.

  QC_DEVICE explicit ChoicesScheduler(const Params& params)
      : params_(params),
        tokens_(params.problem.tokens / params.sum.choices),
        left_(EvenSplit(tokens_ * params.problem.n_tiles, gridDim.y)[blockIdx.y]) {
    tile.k = {0, params.problem.k_blocks};
  }

  QC_DEVICE bool start() {
    if (!params_.problem.choices_are_ready) wait_for_previous_kernel();
    return next();
  }

  QC_DEVICE bool next() {
    if (is_last()) return false;
    const int choices = params_.sum.choices;
    const bool is_split = params_.config.split_k_bits > 0;
    if (is_split) choice_ = blockIdx.x * params_.config.warps_n;
    tile.first_n_tile = left_.begin / tokens_;
    tile.n_tiles = smaller(choices - choice_, params_.config.warps_n);
    tile.tokens = {left_.begin % tokens_ * choices + choice_, tile.n_tiles, 0};
    choice_ += tile.n_tiles;
    if (choice_ < choices && !is_split) return true;
    choice_ = 0;
    ++left_.begin;
    return true;
  }

  [[nodiscard]] QC_DEVICE bool is_last() const { return left_.begin == left_.end; }

  // The first expert stands in for one that is left out or does not exist.
  [[nodiscard]] QC_DEVICE WarpWork work_of(int i) const {
    const int own = smaller(i, tile.n_tiles - 1);
    return {params_.problem.token_tile(tile.tokens.first + own).expert(), tile.first_n_tile, own, 1};
  }

 private:
  const Params& params_;
  int tokens_;
  Share left_;
  int choice_ = 0;
};

}  // namespace qc::kernels
