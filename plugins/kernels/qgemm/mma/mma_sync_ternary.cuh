// The Mma for int8 activations and integer weights that have a scale for every 32. One instruction multiplies
// a block exactly, and its scale is applied in f32.
#pragma once

#include <kernels/qgemm/layout/prepared.hpp>
#include <quixicore/sdk/cuda/int8_mma.cuh>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

template <int Tokens>
struct MmaSyncTernary {
  static constexpr int tokens = Tokens;
  static constexpr int blocks = k_tile_cols / 32;

  float acc[Tokens / 8][2][4] = {};

  // A k-tile of an n-tile, times 8 tokens. A Tile has decode(block, a) and scale(half, block). `x` is the
  // lane's operand B of each block.
  template <class Tile>
  QC_DEVICE void add_k_tile(const Tile (&tiles)[2], int token_tile, const uint4* x) {
    const uint4 low = x[0];
    const uint4 high = x[1];
    const uint32_t b[blocks][2] = {{low.x, low.y}, {low.z, low.w}, {high.x, high.y}, {high.z, high.w}};
    QC_UNROLL
    for (int block = 0; block < blocks; ++block) {
      QC_UNROLL
      for (int tile = 0; tile < 2; ++tile) {
        uint32_t a[4];
        tiles[tile].decode(block, a);
        int32_t dots[4] = {};
        mma_int8(dots, a, b[block][0], b[block][1]);
        float(&own)[4] = acc[token_tile][tile];
        QC_UNROLL
        for (int e = 0; e < 4; ++e)
          own[e] = fmaf(tiles[tile].scale(e / 2, block), static_cast<float>(dots[e]), own[e]);
      }
    }
  }

  // Writes to[token * stride + row].
  QC_DEVICE void store(float* to, int stride) const {
    QC_UNROLL
    for (int i = 0; i < Tokens; ++i) {
      const int token_tile = i / 8, tile = i / 4 % 2, e = i % 4;
      to[(8 * token_tile + lane_index() % 4 * 2 + e % 2) * stride + tile * tile_rows + e / 2 * 8 +
         lane_index() / 4] = acc[token_tile][tile][e];
    }
  }
};

}  // namespace qc::kernels
