// The mma.sync inner loop: one warp multiplies a slab of a panel by its tokens.
#pragma once

#include <quixicore/sdk/detail/slab_decoder.cuh>

namespace qc::sdk::detail {

template <class F, class T, int TokenTiles, int Budget = table_budget>
struct WarpProduct {
  using Decoder = SlabDecoder<F, T, Budget>;
  Decoder tiles[2];
  float sums[2][TokenTiles][4] = {};

  QC_DEVICE WarpProduct(const uint8_t* decoders, int warp)
      : tiles{Decoder(decoder_memory<F>(decoders, 2 * warp)),
              Decoder(decoder_memory<F>(decoders, 2 * warp + 1))} {}

  // x_address(token_tile, step) is this lane's ldmatrix address for 8 tokens and two steps.
  template <class Address>
  QC_DEVICE void multiply(Address x_address) {
    QC_UNROLL
    for (int step = 0; step < steps_per_slab; step += 2) {
      uint32_t a[2][2][4];
      QC_UNROLL
      for (int i = 0; i < 4; ++i) tiles[i % 2].decode(step + i / 2, a[i / 2][i % 2]);
      QC_UNROLL
      for (int token_tile = 0; token_tile < TokenTiles; ++token_tile) {
        uint32_t x[4];
        load_matrices(x, x_address(token_tile, step));
        QC_UNROLL
        for (int i = 0; i < 4; ++i)
          T::mma(sums[i % 2][token_tile], a[i / 2][i % 2], x[i / 2 * 2], x[i / 2 * 2 + 1]);
      }
    }
  }

  // Writes to[token * stride + row] for the first `tokens` tokens.
  QC_DEVICE void store(float* to, int stride, int tokens) const {
    const int lane = lane_index();
    QC_UNROLL
    for (int i = 0; i < 2 * TokenTiles; ++i) {
      const int token = i / 2 * 8 + lane % 4 * 2 + i % 2;
      if (token >= tokens) continue;
      QC_UNROLL
      for (int eighth = 0; eighth < 4; ++eighth) {
        to[token * stride + 8 * eighth + lane / 4] = sums[eighth / 2][i / 2][eighth % 2 * 2 + i % 2];
      }
    }
  }
};

}  // namespace qc::sdk::detail
