// A tile of heads as the copy engine leaves it, and wgmma reads it: swizzled boxes of 64 columns.
#pragma once

#include <kernels/attention/stored_rows.hpp>
#include <quixicore/sdk/cuda/pipeline.cuh>
#include <quixicore/sdk/cuda/wgmma_sm90.cuh>
#include <quixicore/sdk/swizzle.hpp>

namespace qc::kernels {

// The named barriers of the wgmma kernels: one within each consumer warpgroup, and one for its turn at the
// tensor cores. Each is the first of three.
enum AttentionBarrier { warpgroup_barriers = 1, turn_barriers = 4 };

// As sync_threads and signal_threads, at a barrier that is not a constant.
QC_DEVICE void sync_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
QC_DEVICE void signal_at(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

template <int Rows, int Width>
struct BoxedTile {
  static constexpr int box_bytes = Rows * box_row_bytes;
  static constexpr int bytes = Width / 64 * box_bytes;

  uint8_t* data;

  // These two serve a RowLoader. A part starts at a multiple of 8 rows.
  [[nodiscard]] QC_DEVICE BoxedTile from(int row) const { return {data + row * box_row_bytes}; }
  [[nodiscard]] QC_DEVICE uint8_t* at(int row, int column) const {
    return data + column / 64 * box_bytes + row * box_row_bytes + (column % 64 * 2 ^ swizzle_of(row) * 16);
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // By one thread. `first` is the place of the first row; a ragged batch is all in one matrix.
  QC_DEVICE void copy(const TensorMap& map, bool ragged, RowPlace first, Barrier done) const {
    QC_UNROLL
    for (int box = 0; box < Width / 64; ++box) {
      copy_box(shared_address(data) + box * box_bytes, map, 64 * box, first.inner, first.head,
               ragged ? 0 : first.outer, done);
    }
  }

  // Sixteen columns, from that row on.
  [[nodiscard]] QC_DEVICE uint64_t columns(int step, int first_row = 0) const {
    return swizzled_operand(shared_address(data) + first_row * box_row_bytes) +
           (step / 4 * box_bytes + step % 4 * 32) / 16;
  }

  // Sixteen rows.
  [[nodiscard]] QC_DEVICE uint64_t rows(int step) const {
    return untransposed_operand(shared_address(data), box_bytes) + step * box_row_bytes;
  }

  // In a ragged batch the rows past a sequence are another's, and a weight of 0 would not hide a NaN there.
  // Each warpgroup that reads the tile calls this.
  QC_DEVICE void clear_from(int first_row) const {
    constexpr int row_words = box_row_bytes / 16;
    QC_ROLLED
    for (int word = first_row * row_words + threadIdx.x % 128; word < Rows * row_words; word += 128) {
      QC_UNROLL
      for (int box = 0; box < Width / 64; ++box) reinterpret_cast<uint4*>(data + box * box_bytes)[word] = {};
    }
    fence_async_proxy();
    sync_at(warpgroup_barriers + static_cast<int>(threadIdx.x / 128), 128);
  }
#endif
};

}  // namespace qc::kernels
