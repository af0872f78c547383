// The Mma on mma.sync: a warp multiplies an n-tile by its tokens, one k-tile at a time. One instruction takes
// 16 rows of W as operand A and 8 tokens as operand B. With g = lane / 4 and t = lane % 4, a lane holds:
//
//   B         k = 2t, 2t+1   k = 2t+8, 2t+9          accumulators   token 2t   token 2t+1
//   token g       b[0]           b[1]                row g           acc[0]      acc[1]
//                                                    row g + 8       acc[2]      acc[3]
//
// ../layout/packings.hpp draws operand A.
#pragma once

#include <kernels/qgemm/dequant/dequantizer.cuh>

namespace qc::kernels {

// Operand B of two steps. Lane 8i + r gives ldmatrix the address of token r's octet i; where a lane has a
// whole octet of the weights, lane 4r + i reads that address itself.
template <bool PermutesK>
struct TokenOctets {
  QC_DEVICE static int token() { return PermutesK ? lane_index() / 4 : lane_index() % 8; }
  QC_DEVICE static int octet() { return PermutesK ? lane_index() % 4 : lane_index() / 8; }

  QC_DEVICE static void load(uint32_t (&b)[4], uint32_t address) {
    if constexpr (PermutesK) {
      asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                   : "r"(address)
                   : "memory");
    } else {
      load_matrices(b, address);
    }
  }
};

// Where a warp's 128 columns of x are in every stage of the streaming main loop.
struct StagedTokens {
  int offset;
  int stride;
  int count;
  uint32_t zeros;  // the address of 16 zero bytes
};

// Writes to[token * stride + row], for the first `tokens`.
template <class Sum, int TokenTiles>
QC_DEVICE void store_fragments(const Sum (&acc)[2][TokenTiles][4], Sum* to, int stride, int tokens) {
  const int lane = lane_index();
  QC_UNROLL
  for (int i = 0; i < 2 * TokenTiles; ++i) {
    const int token = i / 2 * 8 + lane % 4 * 2 + i % 2;
    if (token >= tokens) continue;
    QC_UNROLL
    for (int eighth = 0; eighth < 4; ++eighth)
      to[token * stride + 8 * eighth + lane / 4] = acc[eighth / 2][i / 2][eighth % 2 * 2 + i % 2];
  }
}

template <class F, class T, int Tokens, int TableBudget, DequantMode Mode>
struct MmaSync {
  using Operand = T;
  using Decoder = DecoderOf<F, T, TableBudget, Mode>;
  using Tile = Dequantizer<F, T, Decoder>;
  using Octets = TokenOctets<Tile::permutes_k>;
  static constexpr int token_tiles = Tokens / 8;

  Tile tiles[2];
  float acc[2][token_tiles][4] = {};
  int x_offsets[token_tiles];  // for add_k_tile()

  QC_DEVICE MmaSync(const uint8_t* decoders, int warp)
      : tiles{Tile(decoder_memory<F>(decoders, 2 * warp)), Tile(decoder_memory<F>(decoders, 2 * warp + 1))} {}

  // Lanes past the last token reread it; their accumulators are dropped.
  QC_DEVICE MmaSync(const StagedTokens& x, const uint8_t* decoders, int warp) : MmaSync(decoders, warp) {
    QC_UNROLL
    for (int i = 0; i < token_tiles; ++i)
      x_offsets[i] =
          x.offset + smaller(8 * i + Octets::token(), x.count - 1) * x.stride + Octets::octet() * 16;
  }

  // From whole k-blocks. StagedTokens' offset counts from `stage`.
  QC_DEVICE void add_k_tile(const uint8_t* k_block, const uint8_t* stage, int k_tile, const Place& corner) {
    QC_UNROLL
    for (int i = 0; i < 2; ++i)
      load_k_tile<F>(tiles[i], k_block + i * Layout<F>::tile_bytes, k_tile, corner.moved(i * tile_rows, 0));
    multiply(
        [&](int token_tile, int step) { return shared_address(stage) + x_offsets[token_tile] + step * 32; });
  }

  // The k-tile that `tiles` have loaded. x_address(token_tile, step) is this lane's address for 8 tokens and
  // two steps.
  template <class Address>
  QC_DEVICE void multiply(Address x_address) {
    QC_UNROLL
    for (int step = 0; step < steps_per_k_tile; step += 2) {
      uint32_t a[2][2][4];
      QC_UNROLL
      for (int i = 0; i < 4; ++i) tiles[i % 2].decode(step + i / 2, a[i / 2][i % 2]);
      QC_UNROLL
      for (int token_tile = 0; token_tile < token_tiles; ++token_tile) {
        uint32_t x[4];
        Octets::load(x, x_address(token_tile, step));
        QC_UNROLL
        for (int i = 0; i < 4; ++i)
          T::mma(acc[i % 2][token_tile], a[i / 2][i % 2], x[i / 2 * 2], x[i / 2 * 2 + 1]);
      }
    }
  }

  QC_DEVICE void store(float* to, int stride, int tokens) const { store_fragments(acc, to, stride, tokens); }
};

}  // namespace qc::kernels
