// Decodes 16 rows by 128 columns into operand A of four int8 steps, by the rule of ../int8_rule.hpp. It needs
// only the format's f16 decoder:
//
//   codes -decoder-> values -mma.sync by the Hadamard matrix-> rotated -one multiply-add-> int8
//
// The rotation comes before the group's scale, since its 16 columns share one, and an offset moves only the
// first of its results. With g = lane / 4 and t = lane % 4, a step's registers hold:
//
//   columns     4t to 4t + 3   16 + 4t to 19 + 4t
//   row g           a[0]              a[2]
//   row g + 8       a[1]              a[3]
#pragma once

#include <kernels/qgemm/dequant/dequantizer.cuh>
#include <quixicore/sdk/cuda/int8_mma.cuh>

namespace qc::kernels {

inline constexpr int int8_steps = k_tile_cols / 32;

template <class F, class Decoder>
class Int8Dequantizer {
  static constexpr bool has_groups = !DecodesWholeBlocks<F>;
  static constexpr int group_length = [] {
    if constexpr (has_groups) return smaller(F::group_length, k_tile_cols);
    return k_tile_cols;
  }();
  static constexpr bool has_offset = [] {
    if constexpr (has_groups) return GroupOf<F>::has_offset;
    return false;
  }();
  static constexpr int groups = k_tile_cols / group_length;
  // In f16, 1536 + value is rounded to a whole number, and its low byte is that of the value.
  static constexpr uint32_t rounder_pair = 0x66006600U;

 public:
  QC_DEVICE explicit Int8Dequantizer(uint32_t memory) : decoder_(memory) {
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      // The shuffle keeps ptxas from working it out again for every k-tile.
      hadamard_[i / 2][i % 2] = __shfl_sync(~0U, hadamard(i / 2, i % 2), lane_index());
    }
  }

  QC_DEVICE void start(const Place& corner) { decoder_.start(corner); }

  // Those of the tile's 16 rows.
  QC_DEVICE void take_scales(const float* scales) {
    QC_UNROLL
    for (int row = 0; row < 2; ++row) inverses_[row] = 1 / scales[pair_row(lane_index(), row)];
    if constexpr (!has_groups) decoder_.divide_rows_by(scales);
  }

  // Of the lane's upper or lower row.
  [[nodiscard]] QC_DEVICE float scale(int row) const { return 1 / inverses_[row]; }

  QC_DEVICE void load(const uint8_t* codes, const TileBlocks<F>& blocks) {
    if constexpr (has_groups)
      share_in_quad<has_offset, false, false>(factors_, [&](int group) { return factors(blocks, group); });
    decoder_.load(codes, blocks);
  }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const GroupFactors& group = factors_[(2 * step + half) * rotated_cols / group_length];
      uint32_t values[4], rotated[2][2];
      decoder_.decode(2 * step + half, values);
      QC_UNROLL
      for (int pair = 0; pair < 2; ++pair)
        mma_f16(rotated[pair], values, hadamard_[pair][0], hadamard_[pair][1]);
      QC_UNROLL
      for (int row = 0; row < 2; ++row) {
        const uint32_t scale = has_groups ? both_halves(group.scale, row) : pair_power_of_two<F16>(0);
        const uint32_t chooser = lane_index() % 4 != 0 ? 0x7654 : row == 0 ? 0x7610 : 0x7632;
        // An offset that held the rounder would be rounded apart, in just the column that meets the mean of
        // x.
        const uint32_t first =
            has_offset ? F16::sub(F16::fma(rotated[0][row], scale, permute_bytes(group.offset, 0, chooser)),
                                  rounder_pair | 0x80008000U)
                       : F16::fma(rotated[0][row], scale, rounder_pair);
        a[2 * half + row] = permute_bytes(first, F16::fma(rotated[1][row], scale, rounder_pair), 0x6420);
      }
    }
  }

  // In place of load and decode: what measure_row finds in a k-tile, for the lane's upper and lower row. A
  // quad's lanes each see a quarter of it.
  QC_DEVICE void measure(const uint8_t* codes, const TileBlocks<F>& blocks, Magnitude (&largest)[2]) {
    static_assert(has_groups && !has_offset);
    decoder_.load(codes, blocks);
    QC_UNROLL
    for (int column = 0; column < k_tile_cols; column += group_length) {
      float most[2] = {1.0F / 512, 1.0F / 512};
      QC_UNROLL
      for (int step = column / rotated_cols; step < (column + group_length) / rotated_cols; ++step) {
        // Padding need not decode to zero.
        if (blocks.corner.column + blocks.k_tile * k_tile_cols + step * rotated_cols >= blocks.corner.cols())
          break;
        uint32_t values[4];
        decoder_.decode(step, values);
        QC_UNROLL
        for (const auto& pair : hadamard_) {
          float rotated[4] = {};
          F16::mma(rotated, values, pair[0], pair[1]);
          QC_UNROLL
          for (int e = 0; e < 4; ++e) most[e / 2] = fmaxf(most[e / 2], fabsf(rotated[e]));
        }
      }
      GroupOf<F> rows[2];
      read_groups(blocks, column, rows);
      QC_UNROLL
      for (int row = 0; row < 2; ++row) largest[row].include(most[row] * rows[row].scale);
    }
  }

 private:
  QC_DEVICE GroupFactors factors(const TileBlocks<F>& blocks, int group) const {
    static_assert(Decoder::centre == centre_value<F>);
    GroupOf<F> rows[2];
    read_groups(blocks, group * group_length, rows);
    const auto scale = [&](int row) { return rows[row].scale * inverses_[row]; };
    const auto offset = [&](int row) { return weight_of(rows[row], Decoder::centre) * inverses_[row]; };
    return {F16::pack(scale(0), scale(1)), F16::pack(offset(0), offset(1))};
  }

  // Register `half` of operand B, whose entries also make up for the decoder's gain. Its columns are in the
  // order that gives lane t the results 4t + 2 * pair and the next.
  QC_DEVICE static uint32_t hadamard(int pair, int half) {
    const int column = lane_index() / 8 * 4 + 2 * pair + lane_index() / 4 % 2;
    const int first = 8 * half + lane_index() % 4 * 2;
    const auto sign = [&](int k) { return static_cast<uint32_t>(__popc(k & column) % 2); };
    return F16::pack(Decoder::gain / rotated_cols, Decoder::gain / rotated_cols) | sign(first) << 15 |
           sign(first + 1) << 31;
  }

  Decoder decoder_;
  GroupFactors factors_[groups];
  float inverses_[2];
  uint32_t hadamard_[2][2];
};

}  // namespace qc::kernels
