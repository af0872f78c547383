// A warp's products with 16 keys or values that lie in shared memory as the cache holds them, in 8 or 4 bits.
// Each lane decodes the very elements that mma.sync wants from it.
#pragma once

#include <kernels/attention/load_rows.cuh>

namespace qc::serving {
using namespace kernels;

// (a & mask) ^ flipped, in one instruction.
QC_DEVICE uint32_t mask_xor(uint32_t a, uint32_t mask, uint32_t flipped) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(result) : "r"(a), "r"(mask), "r"(flipped));
  return result;
}

// Pair i has nibble i of both halves of a word, less `zero`. f16 has room to take a byte's two where they
// lie.
QC_DEVICE void nibbles_to_f16(uint32_t word, int zero, uint32_t (&pairs)[4]) {
  QC_UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint32_t ones = 0x10001U << i % 2 * 4, anchor = pair_power_of_two<F16>(10 - i % 2 * 4);
    pairs[i] = F16::sub(mask_or(word >> i / 2 * 8, 15 * ones, anchor), anchor + zero * ones);
  }
}

// 32 values of a row.
template <KvFormat Format>
struct CodedBlock {
  static constexpr bool has_scale = Format >= KvFormat::q8_0;
  static constexpr bool has_nibbles = Format == KvFormat::q4_0;
  static constexpr bool has_floats = Format == KvFormat::fp8 || Format == KvFormat::fp8_e4m3;
  static constexpr int bytes = (has_scale ? 2 : 0) + (has_nibbles ? 16 : 32);

  const uint8_t* data;

  QC_DEVICE CodedBlock(const uint8_t* row, int block) : data(row + block * bytes) {}

  [[nodiscard]] QC_DEVICE uint16_t scale() const { return *reinterpret_cast<const uint16_t*>(data); }

  // The bytes that hold the codes `column` and `column` + 1 of the first or the second 16.
  [[nodiscard]] QC_DEVICE uint32_t two_bytes(int step, int column) const {
    return *reinterpret_cast<const uint16_t*>(data + (has_scale ? 2 : 0) + (has_nibbles ? 0 : 16 * step) +
                                              column);
  }

  // Those two codes, in that half of a word, as a pair of T without the scale. That is exact.
  template <class T>
  QC_DEVICE static uint32_t side_by_side(uint32_t bytes, int step, int half = 0) {
    return has_floats ? floats<T>(bytes, half)
                      : integers<T>(__byte_perm(bytes, 0, 0x4140 + 0x202 * half), step);
  }

  // The first or the second code of two rows.
  template <class T>
  QC_DEVICE static uint32_t across(uint32_t low, uint32_t high, int step, int which) {
    if (has_floats) return floats<T>(__byte_perm(low, high, 0x5140), which);
    return integers<T>(__byte_perm(low, high, 0x5410) >> 8 * which, step);
  }

  // From the low byte of each half.
  template <class T>
  QC_DEVICE static uint32_t integers(uint32_t codes, int step) {
    constexpr uint32_t ones = 0x10001;
    constexpr uint32_t anchor = pair_power_of_two<T>(T::mantissa_bits);  // Its last bit is worth 1.
    if (has_nibbles) return T::sub(mask_or(codes >> 4 * step, 15 * ones, anchor), anchor + 8 * ones);
    if (T::dtype == QC_F16)
      return T::sub(mask_xor(codes, 255 * ones, anchor + 128 * ones), anchor + 128 * ones);
    // The sign bit doubles what is taken away, from 128 to 256.
    return T::sub(mask_or(codes, 127 * ones, anchor), mask_or(codes, 128 * ones, anchor));
  }

 private:
  template <class T>
  QC_DEVICE static uint32_t floats(uint32_t codes, int half) {
    const uint32_t pair = e4m3_pair_to_f16(codes, half);
    return T::dtype == QC_F16 ? pair : T::pack(half_of<F16>(pair, 0), half_of<F16>(pair, 1));
  }
};

// The rows whose scores a lane holds. row_of(number) is where a row starts; every lane calls it.
struct ScoredRows {
  const uint8_t* of[4];

  template <class RowOf>
  QC_DEVICE explicit ScoredRows(RowOf row_of)
      : of{row_of(acc_column(0)), row_of(acc_column(1)), row_of(acc_column(4)), row_of(acc_column(5))} {}

  // For element e of the scores.
  template <KvFormat Format>
  [[nodiscard]] QC_DEVICE float scale(int block, int e) const {
    return f16_to_float(CodedBlock<Format>(of[e / 4 * 2 + e % 2], block).scale());
  }
};

// scores += q * transpose(keys), for 8 * Halves rows of q.
template <class T, KvFormat Format, int Halves, int Width, class RowOf>
QC_DEVICE void add_coded_scores(float (&scores)[8], SharedTile<Width> q, RowOf row_of) {
  using Block = CodedBlock<Format>;
  const uint32_t own_q = q.from(lane_index() % (8 * Halves), lane_index() / 16 * 8).address();
  const uint8_t* const rows[] = {row_of(acc_row(0)), row_of(acc_row(1))};
  const ScoredRows scored(row_of);
  QC_UNROLL
  for (int block = 0; block < Width / kv_block_length; ++block) {
    float unscaled[8] = {};
    QC_UNROLL
    for (int step = 0; step < 2; ++step) {
      uint32_t left[4], right[4];
      load_matrices(left, own_q + 32 * (2 * block + step));
      QC_UNROLL
      for (int i = 0; i < 4; ++i)
        right[i] = Block::template side_by_side<T>(
            Block(rows[i / 2], block).two_bytes(step, acc_column(i % 2 * 4)), step);
      add_product<T>(Block::has_scale ? unscaled : scores, 0, left, right);
    }
    QC_UNROLL
    for (int e = 0; e < (Block::has_scale ? 8 : 0); ++e) {
      if (acc_half(e) < Halves) scores[e] = fmaf(unscaled[e], scored.scale<Format>(block, e), scores[e]);
    }
  }
}

// The accumulators of 8 heads, transposed so that no register is wasted: element e is of the head 2 * (lane %
// 4) + e % 2, in the column e / 4 * 16 + 2 * (lane / 4) + e / 2 % 2.
template <int Width>
struct EightRowAccumulators {
  float of[Width / 16][4] = {};

  // Each lane gives the factor of the head lane / 4.
  QC_DEVICE void rescale(float factor) {
    const float factors[] = {__shfl_sync(~0U, factor, 4 * acc_column(0)),
                             __shfl_sync(~0U, factor, 4 * acc_column(1))};
    QC_UNROLL
    for (int e = 0; e < Width / 4; ++e) of[e / 4][e % 4] *= factors[e % 2];
  }

  QC_DEVICE static int usual_column(int m) { return 16 * m + lane_index() / 4 * 2; }

  // row_of(head) is where a head's accumulators go, and column_of(m) where those of of[m] start in their 32.
  template <class RowOf, class ColumnOf>
  QC_DEVICE void store(int heads, RowOf row_of, ColumnOf column_of) const {
    QC_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (acc_column(i) >= heads) continue;
      float* const to = row_of(acc_column(i));
      QC_UNROLL
      for (int step = 0; step < Width / 16; ++step)
        *reinterpret_cast<float2*>(to + step / 2 * 32 + column_of(step % 2)) = {of[step][i], of[step][2 + i]};
    }
  }
};

// accumulators += weights * values. In bf16 a block's scale goes into the weights, since it does not fit that
// type; in f16 it goes into the values, since the weights would underflow.
template <class T, KvFormat Format, int Halves, int Width, class RowOf>
QC_DEVICE void add_coded_values(EightRowAccumulators<Width> (&acc)[Halves], const float (&weights)[8],
                                RowOf row_of) {
  using Block = CodedBlock<Format>;
  constexpr bool scales_weights = Block::has_scale && T::dtype == QC_BF16;
  constexpr bool scales_values = Block::has_scale && T::dtype == QC_F16;
  const ScoredRows rows(row_of);
  QC_UNROLL
  for (int block = 0; block < Width / kv_block_length; ++block) {
    float scaled[8];
    QC_UNROLL
    for (int e = 0; e < 8; ++e)
      scaled[e] = scales_weights ? weights[e] * rows.scale<Format>(block, e) : weights[e];
    uint32_t right[4];
    acc_as_operand<T>(scaled, 0, right);
    QC_UNROLL
    for (int step = 0; step < 2; ++step) {
      uint32_t left[4];
      QC_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Block low(rows.of[i / 2 * 2], block), high(rows.of[i / 2 * 2 + 1], block);
        const int column = lane_index() / 4 * 2;
        left[i] =
            Block::template across<T>(low.two_bytes(step, column), high.two_bytes(step, column), step, i % 2);
        if (scales_values) left[i] = T::mul(left[i], __byte_perm(low.scale(), high.scale(), 0x5410));
      }
      QC_UNROLL
      for (int half = 0; half < Halves; ++half)
        T::mma(acc[half].of[2 * block + step], left, right[half], right[2 + half]);
    }
  }
}

}  // namespace qc::serving
