// The decoder for a format that only has decode(block, weights). Lanes take a block each, and leave
// finished 16-bit weights in a scratch tile for ldmatrix.
#pragma once

#include <kernels/qgemm/dequant/common.cuh>

namespace qc::kernels {

template <class F, class T>
class WholeBlockDecoder : public DecoderDefaults {
  static constexpr int block_rows = block_rows_of<F>;
  static constexpr int length = smaller(F::block_length, k_tile_cols);
  static constexpr int blocks_down = tile_rows / block_rows;

 public:
  QC_DEVICE explicit WholeBlockDecoder(uint32_t scratch) : scratch_(scratch) {}

  QC_DEVICE void divide_rows_by(const float* scales) { scales_ = scales; }

  QC_DEVICE void load(const uint8_t* /*codes*/, const TileBlocks<F>& blocks) {
    __syncwarp();
    QC_ROLLED
    for (int index = lane_index(); index < blocks_down * k_tile_cols / length; index += 32) {
      const int row = index % blocks_down * block_rows;
      const int column = index / blocks_down * length;
      // Zero bytes need not decode to finite weights, and NaN times the zeros that pad x is NaN.
      const bool is_padding = blocks.corner.column + column >= blocks.corner.cols();
      float weights[block_rows * F::block_length];
      F::decode(blocks.at(row, column), weights);
      QC_UNROLL
      for (int i = 0; i < block_rows * length; i += 8) {
        const float* run = weights + i / length * F::block_length + blocks.k_tile * k_tile_cols + i % length;
        const float factor = scales_ != nullptr ? 1 / scales_[row + i / length] : 1;
        const auto pair = [&](int at) {
          return is_padding ? 0 : T::pack(run[at] * factor, run[at + 1] * factor);
        };
        const uint32_t to = scratch_ + (row + i / length) * scratch_row_bytes + 2 * (column + i % length);
        *static_cast<uint4*>(__cvta_shared_to_generic(to)) = {pair(0), pair(2), pair(4), pair(6)};
      }
    }
    __syncwarp();
  }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    load_matrices(a, scratch_ + lane_index() % 16 * scratch_row_bytes + lane_index() / 16 * 16 + step * 32);
  }

 private:
  uint32_t scratch_;
  const float* scales_ = nullptr;
};

}  // namespace qc::kernels
