// Shares out the pieces of codec.hpp among a grid's threads.
#pragma once

#include <quixicore/sdk/cuda/threads.cuh>
#include <quixicore/sdk/detail/codec.hpp>
#include <quixicore/sdk/detail/format_kernels.hpp>

namespace qc::sdk::detail {

// Calls body(expert, row, column) for this thread's blocks.
template <class F, class Body>
QC_DEVICE void for_each_block(const PackedWeights& w, Body body) {
  const int64_t row_blocks = w.info.cols / F::block_length;
  for (int64_t block = grid_thread(); block < w.experts * w.info.rows * row_blocks; block += grid_threads()) {
    const int64_t row = block / row_blocks;
    body(row / w.info.rows, row % w.info.rows, block % row_blocks * F::block_length);
  }
}

template <class F>
__global__ void __launch_bounds__(encode_threads)
    encode_regions(const __grid_constant__ Encoding job, int64_t tasks) {
  for (int64_t task = grid_thread(); task < job.packed.experts * tasks; task += grid_threads()) {
    encode_region<F>(job, task / tasks, task % tasks);
  }
}

template <class F>
__global__ void __launch_bounds__(encode_threads)
    encode_blocks(const __grid_constant__ Encoding job, uint32_t* status) {
  for_each_block<F>(job.packed, [&](int64_t expert, int64_t row, int64_t column) {
    if (!encode_block<F>(job, expert, row, column) && status != nullptr) atomicOr(status, QC_FAULT_VALUE);
  });
}

// A warp takes a row, and a lane eight weights at a time.
template <class F>
__global__ void __launch_bounds__(codec_threads)
    decode_rows(const __grid_constant__ PackedWeights w, const DenseWeights dense) {
  for (int64_t index = grid_thread() / 32; index < w.experts * w.info.rows; index += grid_threads() / 32) {
    const int64_t expert = index / w.info.rows;
    const int64_t row = index % w.info.rows;
    void* out = dense.row(expert, row);
    for (int64_t column = lane_index() * 8; column < w.info.cols; column += 256) {
      float v[8];
      decode_run<F, 8>(w, expert, row, column, v);
      if (reinterpret_cast<uintptr_t>(out) % 16 != 0) {
        QC_UNROLL
        for (int i = 0; i < 8; ++i) store_float(out, dense.dtype, column + i, v[i]);
      } else if (dense.dtype == QC_F32) {
        static_cast<float4*>(out)[column / 4] = {v[0], v[1], v[2], v[3]};
        static_cast<float4*>(out)[column / 4 + 1] = {v[4], v[5], v[6], v[7]};
      } else {
        const auto pair = [&](int i) {
          return dense.dtype == QC_F16 ? F16::pack(v[i], v[i + 1]) : BF16::pack(v[i], v[i + 1]);
        };
        static_cast<uint4*>(out)[column / 8] = {pair(0), pair(2), pair(4), pair(6)};
      }
    }
  }
}

// A warp takes a tile.
template <class F>
__global__ void __launch_bounds__(codec_threads) prepare_tiles(const __grid_constant__ Rearranging job) {
  const int64_t units = Layout<F>::geometry().units(job.canonical.info.cols);
  for (int64_t tile = grid_thread() / 32; tile < job.canonical.experts * job.tiles_down() * units;
       tile += grid_threads() / 32) {
    const int64_t down = tile / units;
    prepare_lane<F>(job, down / job.tiles_down(), down % job.tiles_down() * tile_rows,
                    tile % units * Layout<F>::unit_length, lane_index());
  }
}

template <class F>
__global__ void __launch_bounds__(codec_threads) unprepare_blocks(const __grid_constant__ Rearranging job) {
  for_each_block<F>(job.canonical, [&](int64_t expert, int64_t row, int64_t column) {
    unprepare_block<F>(job, expert, row, column);
  });
}

}  // namespace qc::sdk::detail
