// q4_0 with heads of 128, on Hopper, as the Rows of grouped_decode. A head's 72 bytes:
//
//   word 0            words 1 to 3   word 4            words 5 to 8   words 9 to 17
//   scale, 2 bytes    12 bytes       2 bytes, scale    16 bytes       two more blocks
#pragma once

#include "grouped_decode.cuh"

namespace qc::serving {

template <class T, int Heads>
class Q4_0Rows {
  using Block = CodedBlock<KvFormat::q4_0>;
  static constexpr int groups = 4;

 public:
  using Problem = AttentionProblem;
  static constexpr int width = 128;
  static constexpr int workers_per_multiprocessor = 16;
  static constexpr int heads = Heads, head_bytes = groups * Block::bytes,
                       stride = padded_stride(heads * head_bytes);
  static constexpr int extra_bytes = 0;
  static constexpr bool copies_in_bulk = true;

  QC_DEVICE Q4_0Rows(const Problem& /*problem*/, uint8_t* /*table*/) {}

  // Byte b of a block has the columns b and 16 + b. A pair has the same nibble of bytes 0 and 2 of a word, or
  // of 1 and 3.
  QC_DEVICE static int key_column(int i) { return lane_index() % 4 * 4 + i % 2 * 2 + i / 2 % 2 * 16 + i / 4; }
  QC_DEVICE static int value_column(int m) { return EightRowAccumulators<width>::usual_column(m); }

  // A key's code, with all else masked, is a subnormal f16 of 2^-24 or 2^-20 times as much.
  QC_DEVICE static uint4 subnormals(uint32_t word) {
    return {word & 0x000F000FU, word & 0x00F000F0U, word >> 8 & 0x000F000FU, word >> 8 & 0x00F000F0U};
  }
  QC_DEVICE static uint4 negated_key_zeros() { return {0x80088008U, 0x80808080U, 0x80088008U, 0x80808080U}; }

  QC_DEVICE static void prepare(float (&q)[width / 4]) {
    QC_UNROLL
    for (int i = 0; i < width / 4; ++i) q[i] *= i / 2 % 2 == 0 ? 0x1p24F : 0x1p20F;
  }

  QC_DEVICE static void finish(EightRowAccumulators<width>& /*acc*/) {}

  QC_DEVICE static void prefetch(const Problem& problem, RowPlace place) {
    prefetch_line(problem.k.row(place).data + head_bytes / 2);
    prefetch_line(problem.v.row(place).data + head_bytes / 2);
  }

  QC_DEVICE static void copy_extra(uint8_t* /*to*/, const Problem& /*problem*/, RowPlace /*place*/) {}

  template <class Queries>
  [[nodiscard]] QC_DEVICE float2 score(GroupStage stage, int eight, const Queries& q) const {
    const uint8_t* const rows = stage.codes + 8 * eight * stride;
    const uint32_t* const words =
        reinterpret_cast<const uint32_t*>(rows + lane_index() / 4 * stride) + lane_index() % 4;
    float2 sums{};
    QC_UNROLL
    for (int group = 0; group < groups; ++group) {
      const uint32_t* const two = words + group / 2 * 9;
      const float2 dots =
          q.dot(group, subnormals(group % 2 == 0 ? __byte_perm(two[0], two[1], 0x5432) : two[5]));
      sums = {fmaf(dots.x, f16_to_float(block_of(rows, 0, group).scale()), sums.x),
              fmaf(dots.y, f16_to_float(block_of(rows, 1, group).scale()), sums.y)};
    }
    return {sums.x * q.factor, sums.y * q.factor};
  }

  // The scales go where add_coded_values puts them, for its reasons.
  QC_DEVICE void add_values(GroupStage stage, int sixteen, float4 weights,
                            EightRowAccumulators<width>& acc) const {
    const uint8_t* const rows = stage.codes + (32 + 16 * sixteen) * stride;
    QC_UNROLL
    for (int group = 0; group < groups; ++group) {
      uint32_t pairs[2][4], right[2];
      QC_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Block low = block_of(rows, 8 * half, group), high = block_of(rows, 8 * half + 1, group);
        const int column = lane_index() / 4 * 2;
        const uint32_t codes = __byte_perm(low.two_bytes(0, column), high.two_bytes(0, column), 0x5410);
        const float2 own = half == 0 ? float2{weights.x, weights.y} : float2{weights.z, weights.w};
        if constexpr (T::dtype == QC_F16) {
          nibbles_to_f16(codes, 8, pairs[half]);
          QC_UNROLL
          for (uint32_t& pair : pairs[half])
            pair = T::mul(pair, __byte_perm(low.scale(), high.scale(), 0x5410));
          right[half] = T::pack(own.x, own.y);
        } else {
          QC_UNROLL
          for (int i = 0; i < 4; ++i) pairs[half][i] = Block::template integers<T>(codes >> i / 2 * 8, i % 2);
          right[half] = T::pack(own.x * f16_to_float(low.scale()), own.y * f16_to_float(high.scale()));
        }
      }
      QC_UNROLL
      for (int m = 0; m < 2; ++m)
        T::mma(acc.of[2 * group + m], {pairs[0][m], pairs[0][2 + m], pairs[1][m], pairs[1][2 + m]}, right[0],
               right[1]);
    }
  }

 private:
  // In the row that lies that far after row 2t.
  QC_DEVICE static Block block_of(const uint8_t* rows, int further, int group) {
    return {rows + (acc_column(0) + further) * stride, group};
  }
};

}  // namespace qc::serving
