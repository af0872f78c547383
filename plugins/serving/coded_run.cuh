// One lane decodes up to 128 values of a cache's row, from shared memory to a tile for wgmma. So every code's
// place is a constant.
#pragma once

#include <kernels/attention/boxed_tile.cuh>

#include "coded_rows.cuh"

namespace qc::serving {

template <int Width>
struct CodedRun {
  static constexpr int length = smaller(Width, 128);
  // Rows of packed blocks are aligned to no more.
  static constexpr int piece_bytes = length / 16;
  // 17 pieces hold any format, and leave no bank conflict between lanes.
  static constexpr int stride = 17 * piece_bytes;
  static constexpr int buffer_bytes = 32 * stride;
};

// A block's f16 scale as pairs of T. In bf16 it is the sum of two numbers.
template <class T, bool ForNibbles>
class SplitScale {
  static constexpr bool is_split = T::dtype == QC_BF16;

 public:
  QC_DEVICE SplitScale(uint32_t word, int half) : high_(both_halves(word, half)) {
    if constexpr (is_split) {
      const float scale = half_of<F16>(word, half);
      // Five bits times a code of 4 are exact.
      const float high = ForNibbles ? float_from_bits(float_bits(scale) & 0xFFF80000) : scale;
      high_ = T::pack(high, high);
      low_ = T::pack(scale - half_of<T>(high_, 0), scale - half_of<T>(high_, 0));
    }
  }

  [[nodiscard]] QC_DEVICE uint32_t times(uint32_t codes) const {
    return is_split ? T::fma(codes, high_, T::mul(codes, low_)) : leading(codes);
  }

  // The first of these less the second is the product, to 13 bits or more.
  [[nodiscard]] QC_DEVICE uint32_t leading(uint32_t codes) const { return T::mul(codes, high_); }
  [[nodiscard]] QC_DEVICE uint32_t remainder(uint32_t codes, uint32_t leading) const {
    constexpr uint32_t signs = 0x80008000;
    if (is_split && ForNibbles) return T::mul(codes, low_ ^ signs);
    const uint32_t gained = T::fma(codes, high_ ^ signs, leading);
    return is_split ? T::fma(codes, low_ ^ signs, gained) : gained;
  }

 private:
  uint32_t high_, low_ = 0;
};

// From a lane's run of bytes to its row of a tile.
template <class T, KvFormat Format, bool WithRemainders, int TileRows, int Width>
QC_DEVICE void decode_run(const uint8_t* bytes, BoxedTile<TileRows, Width> tile, int row) {
  using Block = CodedBlock<Format>;
  using Run = CodedRun<Width>;
  uint32_t words[Run::stride / 4];
  QC_UNROLL
  for (int block = 0; block < Run::length / kv_block_length; ++block) {
    const int start = block * Block::bytes;
    QC_UNROLL
    for (int piece = 0; piece < Run::stride / Run::piece_bytes; ++piece) {
      if (piece * Run::piece_bytes < start || piece * Run::piece_bytes >= start + Block::bytes) continue;
      if constexpr (Run::piece_bytes == 4) {
        words[piece] = reinterpret_cast<const uint32_t*>(bytes)[piece];
      } else {
        const uint2 two = reinterpret_cast<const uint2*>(bytes)[piece];
        words[2 * piece] = two.x;
        words[2 * piece + 1] = two.y;
      }
    }
    const SplitScale<T, Block::has_nibbles> scale(words[start / 4], start / 2 % 2);
    QC_UNROLL
    for (int column = 0; column < kv_block_length; column += chunk_length) {
      uint32_t values[4], remainders[4];
      QC_UNROLL
      for (int pair = 0; pair < 4; ++pair) {
        const int at =
            start + (Block::has_scale ? 2 : 0) + (Block::has_nibbles ? column % 16 : column) + 2 * pair;
        const uint32_t codes = Block::template side_by_side<T>(words[at / 4], column / 16, at / 2 % 2);
        values[pair] = !Block::has_scale ? codes : WithRemainders ? scale.leading(codes) : scale.times(codes);
        remainders[pair] = scale.remainder(codes, values[pair]);
      }
      auto* to = reinterpret_cast<uint4*>(tile.at(row, block * kv_block_length + column));
      to[0] = {values[0], values[1], values[2], values[3]};
      if (WithRemainders) to[tile.bytes / 16] = {remainders[0], remainders[1], remainders[2], remainders[3]};
    }
  }
}

}  // namespace qc::serving
