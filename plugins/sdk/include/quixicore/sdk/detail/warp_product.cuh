// The mma.sync inner loop: one warp multiplies a slab of a panel by its tokens.
#pragma once

#include <quixicore/sdk/detail/slab_decoder.cuh>

namespace qc::sdk::detail {

// Operand B of two steps. Lane 8i + r gives ldmatrix the address of token r's octet i; where a lane has a
// whole octet of the weights, lane 4r + i reads that address itself.
template <bool DealsOctets>
struct TokenOctets {
  QC_DEVICE static int token() { return DealsOctets ? lane_index() / 4 : lane_index() % 8; }
  QC_DEVICE static int octet() { return DealsOctets ? lane_index() % 4 : lane_index() / 8; }

  QC_DEVICE static void load(uint32_t (&b)[4], uint32_t address) {
    if constexpr (DealsOctets) {
      asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                   : "r"(address)
                   : "memory");
    } else {
      load_matrices(b, address);
    }
  }
};

template <class F, class T, int TokenTiles, class Unscaled>
struct WarpProduct {
  using Decoder = SlabDecoder<F, T, Unscaled>;
  using Octets = TokenOctets<Decoder::deals_octets>;
  Decoder tiles[2];
  float sums[2][TokenTiles][4] = {};

  QC_DEVICE WarpProduct(const uint8_t* decoders, int warp)
      : tiles{Decoder(decoder_memory<F>(decoders, 2 * warp)),
              Decoder(decoder_memory<F>(decoders, 2 * warp + 1))} {}

  // x_address(token_tile, step) is this lane's address for 8 tokens and two steps.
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
        Octets::load(x, x_address(token_tile, step));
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
