// The usual ends of a tile of expanded weights, straight from the registers. It needs no scratch memory, so
// the rings keep loading the next tile. Where the weights are operand A, the transposing costs as much as
// that saves.
#pragma once

#include <kernels/common/quads.cuh>
#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/shared.cuh>

namespace qc::kernels {

// For the products that has_plain_end() admits. A lane stores 8 rows of each n-tile and token.
template <class Mma>
QC_DEVICE void store_directly(const Problem& problem, const WorkTile& tile, const Mma& mma) {
  Glu glu = problem.epilogue.glu;
  glu.activation.kind = Activation::Kind::sigmoid_weighted;
  QC_UNROLL
  for (int n_tile = 0; n_tile < Mma::rows / n_tile_rows; ++n_tile) {
    if (n_tile >= tile.n_tiles || (n_tile % 2 == 1 && problem.gated())) continue;
    const NTilePlace place = problem.locate(tile.first_n_tile + n_tile);
    const Rows& y = problem.matrices[place.matrix].y;
    const int64_t stride = y.stride >> 3;
    uint4* const to =
        static_cast<uint4*>(y.data) + tile.tokens.first * stride + 4 * place.n_tile + lane_index() % 4;
    QC_UNROLL
    for (int i = 0; i < 2 * Mma::strips; ++i) {
      const float* acc = mma.acc[i / 2] + 16 * n_tile + i % 2 * 2;
      float values[8];
      QC_UNROLL
      for (int e = 0; e < 8; ++e) values[e] = acc[e / 2 * 4 + e % 2];
      if (n_tile % 2 == 0 && problem.gated()) {
        QC_UNROLL
        for (int e = 0; e < 8; ++e) values[e] = glu(values[e], acc[16 + e / 2 * 4 + e % 2]);
      }
      uint32_t pairs[4];
      QC_UNROLL
      for (int j = 0; j < 4; ++j) {
        pairs[j] = problem.epilogue.y_dtype == QC_F16 ? F16::pack(values[2 * j], values[2 * j + 1])
                                                      : BF16::pack(values[2 * j], values[2 * j + 1]);
      }
      transpose_in_quad(pairs);
      const int token = Mma::own_token(i / 2, i % 2);
      if (token < tile.tokens.count)
        __stwb(to + token * stride, uint4{pairs[0], pairs[1], pairs[2], pairs[3]});
    }
  }
}

}  // namespace qc::kernels
