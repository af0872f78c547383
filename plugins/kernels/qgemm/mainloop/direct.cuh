// The simplest main loop: a block's warps take turns at the k-tiles of one n-tile, and read both operands
// straight from global memory. Its Operands have Params, threads, a Tile, load(params, row, k_tile, tiles)
// and x(params, token, k_tile).
#pragma once

#include <kernels/qgemm/gemm.cuh>
#include <kernels/qgemm/layout/prepared.hpp>

namespace qc::kernels {

template <class Operands, class Mma>
class DirectMainloop {
 public:
  static constexpr bool is_warp_specialized = false;
  static constexpr bool lets_next_kernel_start = true;
  static constexpr int max_threads = Operands::threads;
  static constexpr int min_blocks = 2;

  QC_DEVICE explicit DirectMainloop(const typename Operands::Params& params) : params_(params) {}

  template <class Scheduler, class Done>
  QC_DEVICE void multiply(const Scheduler& scheduler, Done done) const {
    const int tokens = smaller(Mma::tokens, params_.tokens - scheduler.tile.token);
    Mma mma;
    QC_ROLLED
    for (int k_tile = warp_index(); k_tile < ceil_div(params_.cols, k_tile_cols);
         k_tile += max_threads / 32) {
      typename Operands::Tile tiles[2];
      Operands::load(params_, scheduler.tile.row, k_tile, tiles);
      __syncwarp();
      QC_UNROLL
      for (int token_tile = 0; token_tile < Mma::tokens / 8; ++token_tile) {
        if (8 * token_tile >= tokens) break;
        const int token = scheduler.tile.token + smaller(8 * token_tile + lane_index() / 4, tokens - 1);
        mma.add_k_tile(tiles, token_tile, Operands::x(params_, token, k_tile));
      }
    }
    done(mma);
  }

  QC_DEVICE static uint8_t* scratch() { return nullptr; }  // It has none to lend.

 private:
  const typename Operands::Params& params_;
};

}  // namespace qc::kernels
