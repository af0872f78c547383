// A warp's products with 16 keys or values that lie in shared memory as the cache holds them, in 8 or 4 bits.
// Each lane decodes the very elements that mma.sync wants from it.
#pragma once

#include <quixicore/sdk/detail/attention/load_rows.cuh>

namespace qc::serving {
using namespace sdk;
using namespace sdk::detail;

// (a & mask) ^ flipped, in one instruction.
QC_DEVICE uint32_t mask_xor(uint32_t a, uint32_t mask, uint32_t flipped) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(result) : "r"(a), "r"(mask), "r"(flipped));
  return result;
}

// 32 values of a row.
template <KvFormat Format>
class CodedBlock {
 public:
  static constexpr bool has_scale = Format >= KvFormat::q8_0;
  static constexpr int bytes = (has_scale ? 2 : 0) + (Format == KvFormat::q4_0 ? 16 : 32);

  QC_DEVICE CodedBlock(const uint8_t* row, int block) : codes_(row + block * bytes + (has_scale ? 2 : 0)) {
    if (has_scale) step_ = f16_to_float(*reinterpret_cast<const uint16_t*>(row + block * bytes));
  }

  // Values `column` and `column` + 1 of the first or the second 16.
  [[nodiscard]] QC_DEVICE float2 pair(int half, int column) const {
    constexpr bool nibbles = Format == KvFormat::q4_0;
    const uint32_t codes = *reinterpret_cast<const uint16_t*>(codes_ + (nibbles ? 0 : 16 * half) + column);
    if constexpr (Format == KvFormat::fp8 || Format == KvFormat::fp8_e4m3) {
      const uint32_t halves = e4m3_pair_to_f16(codes, 0);
      return {half_of<F16>(halves, 0) * step_, half_of<F16>(halves, 1) * step_};
    } else {
      // A code in the second byte of this float adds itself to 2^15. Both products below are exact.
      const auto value = [&](uint32_t word) {
        const uint32_t placed =
            nibbles ? mask_or(word >> 4 * half, 0x0F00, 0x47000000) : mask_xor(word, 0xFF00, 0x47008000);
        return fmaf(float_from_bits(placed), step_, -(0x1p15F + (nibbles ? 8 : 128)) * step_);
      };
      return {value(codes * 256), value(codes)};
    }
  }

 private:
  const uint8_t* codes_;
  float step_ = 1;
};

// scores += q * transpose(keys), for 8 * Halves rows of q. row_of(key) is where a key starts; every lane
// calls it.
template <class T, KvFormat Format, int Halves, int Width, class RowOf>
QC_DEVICE void add_coded_scores(float (&scores)[8], SharedTile<Width> q, RowOf row_of) {
  const uint32_t own_q = q.from(lane_index() % (8 * Halves), lane_index() / 16 * 8).address();
  const uint8_t* const rows[] = {row_of(sum_row(0)), row_of(sum_row(1))};
  QC_UNROLL
  for (int block = 0; block < Width / kv_block_length; ++block) {
    const CodedBlock<Format> keys[] = {{rows[0], block}, {rows[1], block}};
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      uint32_t left[4], right[4];
      load_matrices(left, own_q + 32 * (2 * block + half));
      QC_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float2 pair = keys[i / 2].pair(half, sum_column(i % 2 * 4));
        right[i] = T::pack(pair.x, pair.y);
      }
      add_product<T>(scores, 0, left, right);
    }
  }
}

// The sums of 8 heads, transposed so that no register is wasted: element e is of the head 2 * (lane % 4) + e
// % 2, in the column e / 4 * 16 + 2 * (lane / 4) + e / 2 % 2.
template <int Width>
struct SumsOfEight {
  float of[Width / 16][4] = {};

  // Each lane gives the factor of the head lane / 4.
  QC_DEVICE void rescale(float factor) {
    const float factors[] = {__shfl_sync(~0U, factor, 4 * sum_column(0)),
                             __shfl_sync(~0U, factor, 4 * sum_column(1))};
    QC_UNROLL
    for (int e = 0; e < Width / 4; ++e) of[e / 4][e % 4] *= factors[e % 2];
  }

  // row_of(head) is where a head's sums go.
  template <class RowOf>
  QC_DEVICE void store(int heads, RowOf row_of) const {
    QC_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (sum_column(i) >= heads) continue;
      auto* to = reinterpret_cast<float2*>(row_of(sum_column(i))) + lane_index() / 4;
      QC_UNROLL
      for (int step = 0; step < Width / 16; ++step) to[8 * step] = {of[step][i], of[step][2 + i]};
    }
  }
};

// sums += weights * values.
template <class T, KvFormat Format, int Halves, int Width, class RowOf>
QC_DEVICE void add_coded_values(SumsOfEight<Width> (&sums)[Halves], const float (&weights)[8], RowOf row_of) {
  uint32_t right[4];
  sums_as_operand<T>(weights, 0, right);
  const uint8_t* const rows[] = {row_of(sum_column(0)), row_of(sum_column(1)), row_of(sum_column(4)),
                                 row_of(sum_column(5))};
  QC_UNROLL
  for (int block = 0; block < Width / kv_block_length; ++block) {
    const CodedBlock<Format> values[] = {
        {rows[0], block}, {rows[1], block}, {rows[2], block}, {rows[3], block}};
    QC_UNROLL
    for (int step = 0; step < 2; ++step) {
      float2 pairs[4];
      QC_UNROLL
      for (int i = 0; i < 4; ++i) pairs[i] = values[i].pair(step, lane_index() / 4 * 2);
      const uint32_t left[] = {T::pack(pairs[0].x, pairs[1].x), T::pack(pairs[0].y, pairs[1].y),
                               T::pack(pairs[2].x, pairs[3].x), T::pack(pairs[2].y, pairs[3].y)};
      QC_UNROLL
      for (int half = 0; half < Halves; ++half)
        T::mma(sums[half].of[2 * block + step], left, right[half], right[2 + half]);
    }
  }
}

}  // namespace qc::serving
