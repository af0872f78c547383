// The Mma on mma.sync for int8: a warp multiplies an n-tile by its tokens. The accumulators lie as those of
// mma_sync.cuh do.
#pragma once

#include <kernels/qgemm/dequant/int8_dequantizer.cuh>
#include <kernels/qgemm/mma/mma_sync.cuh>
#include <kernels/qgemm/mma/outlier_product.cuh>
#include <kernels/qgemm/mma/token_scales.cuh>

namespace qc::kernels {

template <class F, int Tokens>
struct MmaSyncInt8 {
  using Decoder = DecoderOf<F, F16, ampere_table_budget>;
  using Tile = Int8Dequantizer<F, Decoder>;
  static constexpr int token_tiles = Tokens / 8;

  Tile tiles[2];
  int32_t sums[2][token_tiles][4] = {};  // After finish() they are the bits of floats.

  QC_DEVICE MmaSyncInt8(const uint8_t* decoders, int warp)
      : tiles{Tile(decoder_memory<F>(decoders, 2 * warp)), Tile(decoder_memory<F>(decoders, 2 * warp + 1))} {}

  // The k-tile that `tiles` have loaded. x_address(token_tile, step) is this lane's address for 8 tokens and
  // two steps.
  template <class Address>
  QC_DEVICE void multiply(Address x_address, const uint8_t* of_tokens) {
    QC_UNROLL
    for (int step = 0; step < int8_steps; step += 2) {
      uint32_t a[2][2][4];
      QC_UNROLL
      for (int i = 0; i < 4; ++i) tiles[i % 2].decode(step + i / 2, a[i / 2][i % 2]);
      QC_UNROLL
      for (int token_tile = 0; token_tile < token_tiles; ++token_tile) {
        if (step == 0 && token_tile % 2 == 0) {
          const auto shifts = TokenWords<uint32_t>::load(of_tokens, 8 * token_tile);
          for_16_tokens(token_tile, [&](int32_t& sum, int e, int /*tile*/) {
            sum = shifted(sum, shifts.of_accumulator(e));
          });
        }
        uint32_t x[4];
        load_matrices(x, x_address(token_tile, step));
        QC_UNROLL
        for (int i = 0; i < 4; ++i)
          mma_int8(sums[i % 2][token_tile], a[i / 2][i % 2], x[i / 2 * 2], x[i / 2 * 2 + 1]);
      }
    }
  }

  // After the last k-tile, while its stage is still there.
  QC_DEVICE void finish(const uint8_t* of_tokens) {
    const float of_row[2][2] = {{tiles[0].scale(0), tiles[0].scale(1)},
                                {tiles[1].scale(0), tiles[1].scale(1)}};
    QC_UNROLL
    for (int token_tile = 0; token_tile < token_tiles; token_tile += 2) {
      const auto scales = TokenWords<float>::load(of_tokens + 4 * Tokens, 8 * token_tile);
      for_16_tokens(token_tile, [&](int32_t& sum, int e, int tile) {
        sum = float_bits(static_cast<float>(sum) * of_row[tile][e % 4 / 2] * scales.of_accumulator(e));
      });
    }
  }

  QC_DEVICE void add_outliers(const OutlierValues* of_rows, const OutlierValues* of_tokens) {
    add_outlier_product<2, token_tiles>(of_rows, tile_rows, of_tokens,
                                        [&](int tile, int eight) { return sums[tile][eight]; });
  }

  QC_DEVICE void store(float* to, int stride, int tokens) const {
    store_fragments(sums, reinterpret_cast<int32_t*>(to), stride, tokens);
  }

 private:
  template <class Body>
  QC_DEVICE void for_16_tokens(int first_token_tile, Body body) {
    QC_UNROLL
    for (int i = 0; i < 16; ++i) body(sums[i / 8][first_token_tile + i / 4 % 2][i % 4], i % 8, i / 8);
  }
};

}  // namespace qc::kernels
