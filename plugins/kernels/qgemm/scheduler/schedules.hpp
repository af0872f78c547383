// What the host works out for each launch, so that a block finds its tiles without dividing.
#pragma once

#include <kernels/qgemm/mainloop/configs.hpp>
#include <kernels/qgemm/problem.hpp>

namespace qc::kernels {

struct Share {
  int32_t begin;
  int32_t end;
};

// Cuts a total into runs of nearly equal length, each a whole number of granules.
class EvenSplit {
 public:
  QC_HD EvenSplit(uint32_t total, uint32_t parts, uint32_t granule = 1)
      : length_(total / granule / parts), extra_(total / granule % parts), granule_(granule) {}

  QC_HD Share operator[](uint32_t index) const {
    const uint32_t begin = length_ * index + smaller(index, extra_);
    return {static_cast<int32_t>(begin * granule_),
            static_cast<int32_t>((begin + length_ + (index < extra_ ? 1 : 0)) * granule_)};
  }

 private:
  uint32_t length_, extra_, granule_;
};

// A block's part of the product.
struct WorkTile {
  TokenTile tokens;
  int first_n_tile;
  int n_tiles;
  Share k;  // in k-blocks; for the multistage main loop, in k-tiles
};

// What some warps of the streaming main loop multiply. The tokens count from the tile's first.
struct WarpWork {
  int expert;
  int n_tile;
  int first_token;
  int tokens;
};

struct StreamSchedule {
  EvenSplit n_split;  // of the n-tiles of all token tiles, end to end
  Divisor by_n_tiles, by_warps_n;

  StreamSchedule(const Problem& problem, const StreamConfig& config)
      : n_split(problem.token_tiles * problem.n_tiles, config.grid_n, problem.n_tile_granule()),
        by_n_tiles(problem.n_tiles),
        by_warps_n(config.warps_n) {}
};

struct AmpereSchedule {
  EvenSplit n_split, k_split;

  AmpereSchedule(const Problem& problem, const AmpereConfig& config)
      : n_split(problem.n_tiles, config.grid_n, problem.n_tile_granule()),
        k_split(ceil_div(problem.cols, k_tile_cols), config.split_k) {}
};

struct TilePlace {
  int32_t token_tile;
  int32_t block_n;
};

// Numbers the tiles of y. Token tiles vary fastest, so that blocks which share weights run together, and they
// come in bands, whose x stays in L2. With bands of two:
//
//               N ->
//   tokens   0   2   4
//     |      1   3   5
//     v      6   7   8
//
// A pair that multicasts has two neighbouring numbers and two neighbouring places along N.
class HopperSchedule {
 public:
  uint32_t tiles;
  int box_rows;  // of x, that each block of a cluster loads
  EvenSplit k_split;
  Divisor by_warpgroups_n;

  HopperSchedule(const Problem& problem, const HopperConfig& config)
      : tiles(problem.token_tiles * config.grid_n),
        box_rows(config.multicast == 1 ? problem.tile_tokens
                                       : round_up(ceil_div(problem.tile_tokens, config.multicast), 8)),
        k_split(problem.k_blocks, config.split_k),
        by_warpgroups_n(config.warpgroups_n),
        tail_n_tiles_(config.shape.warpgroup_n_tiles()),
        first_tail_block_(config.grid_n - config.tail_blocks),
        first_tail_n_tile_(problem.n_tiles - config.tail_blocks * tail_n_tiles_),
        n_split_(first_tail_n_tile_, first_tail_block_, problem.n_tile_granule()),
        band_(smaller(config.band_tiles, problem.token_tiles)),
        full_bands_(problem.token_tiles / band_),
        last_band_(larger(problem.token_tiles % band_, 1)),
        band_clusters_(band_ * config.grid_n / config.multicast),
        by_band_(band_),
        by_last_band_(last_band_),
        by_band_clusters_(band_clusters_) {}

  [[nodiscard]] QC_HD TilePlace locate(uint32_t number, int multicast) const {
    const auto cluster = static_cast<int>(number >> (multicast - 1));
    const int band = by_band_clusters_.quotient(cluster);
    const int within = cluster - band * band_clusters_;
    const int across = band < full_bands_ ? by_band_.quotient(within) : by_last_band_.quotient(within);
    return {band * band_ + within - across * (band < full_bands_ ? band_ : last_band_),
            across * multicast + static_cast<int>(number & (multicast - 1))};
  }

  [[nodiscard]] QC_HD Share n_tiles_of(int block_n) const {
    if (block_n < first_tail_block_) return n_split_[block_n];
    const int begin = first_tail_n_tile_ + (block_n - first_tail_block_) * tail_n_tiles_;
    return {begin, begin + tail_n_tiles_};
  }

 private:
  int tail_n_tiles_, first_tail_block_, first_tail_n_tile_;
  EvenSplit n_split_;
  int band_, full_bands_, last_band_, band_clusters_;
  Divisor by_band_, by_last_band_, by_band_clusters_;
};

}  // namespace qc::kernels
