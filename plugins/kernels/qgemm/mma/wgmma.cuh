// The Mma on Hopper. A warpgroup multiplies 64 * WarpTiles rows of W, dequantized into its registers, by
// tokens that the tensor cores read from shared memory. Each warp's fragments lie as those of mma.sync do,
// side by side for every 8 tokens.
#pragma once

#include <kernels/qgemm/dequant/dequantizer.cuh>
#include <kernels/qgemm/mainloop/rings_sm90.cuh>
#include <quixicore/sdk/cuda/wgmma_sm90.cuh>

namespace qc::kernels {

// A warp's part of y, whatever the operands.
template <int Tokens, int WarpTiles, bool IsInt8>
struct WgmmaTile {
  static constexpr int tokens = Tokens;
  static constexpr int warp_tiles = WarpTiles;
  static constexpr HopperShape shape = hopper_shape(Tokens, WarpTiles, IsInt8);
  static constexpr bool is_large = shape.is_large();
  static constexpr bool may_store_directly = false;

  // Warpgroups that have no n-tile leave the tensor cores to the others.
  QC_DEVICE static int busy_warpgroups_n(int n_tiles) { return ceil_div(n_tiles, 2 * WarpTiles); }
  QC_DEVICE static int busy_warps(const HopperConfig& config, int n_tiles) {
    return 4 * busy_warpgroups_n(n_tiles) * config.warpgroups_k;
  }

  int warpgroup_k;
  int first_tile;  // of 16 rows, among the block's
  float acc[WarpTiles][Tokens / 2];

  QC_DEVICE WgmmaTile(int own_warpgroup_k, int own_first_tile)
      : warpgroup_k(own_warpgroup_k), first_tile(own_first_tile) {}

  // Writes to[token * stride + row].
  QC_DEVICE void store(float* to, int stride) const {
    float* own = to + lane_index() % 4 * 2 * stride + lane_index() / 4;
    QC_UNROLL
    for (int e = 0; e < Tokens / 2; ++e) {
      QC_UNROLL
      for (int i = 0; i < WarpTiles; ++i)
        own[(e / 4 * 8 + e % 2) * stride + i * tile_rows + e % 4 / 2 * 8] = acc[i][e];
    }
  }
};

template <class F, class T, int Tokens, int WarpTiles>
struct Wgmma : WgmmaTile<Tokens, WarpTiles, false> {
  using Decoder = DecoderOf<F, T>;
  using Tile = Dequantizer<F, T>;
  // A batch is one TMA box. With more than two batches between branches, ptxas mixes their decoding and then
  // serialises every wgmma (C7513).
  static constexpr int batch_steps = 4;

  Tile tiles[2];
  uint32_t a[steps_per_k_tile / batch_steps][batch_steps][WarpTiles][4];

  QC_DEVICE Wgmma(int own_warpgroup_k, int own_first_tile, const uint8_t* decoders)
      : Wgmma::WgmmaTile(own_warpgroup_k, own_first_tile),
        tiles{Tile(decoder_memory<F>(decoders, threadIdx.x / 32 * WarpTiles)),
              Tile(decoder_memory<F>(decoders, threadIdx.x / 32 * WarpTiles + 1))} {}

  QC_DEVICE void dequantize(int batch) {
    QC_UNROLL
    for (int step = 0; step < batch_steps; ++step) {
      QC_UNROLL
      for (int i = 0; i < WarpTiles; ++i) tiles[i].decode(batch * batch_steps + step, a[batch][step][i]);
    }
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // Starts the batch, and waits for the one before it. `x` describes its box.
  QC_DEVICE void multiply(int batch, uint64_t x, bool accumulates) {
    wgmma_fence();
    QC_UNROLL
    for (int step = 0; step < batch_steps; ++step) {
      QC_UNROLL
      for (int i = 0; i < WarpTiles; ++i)
        wgmma(T{}, this->acc[i], a[batch][step][i], x + step * 2, accumulates || step > 0);
    }
    wgmma_commit();
    wgmma_wait<1>();
  }

  QC_DEVICE void pin() {
    QC_UNROLL
    for (int i = 0; i < WarpTiles; ++i) pin_acc(this->acc[i]);
  }
#endif
};

}  // namespace qc::kernels
