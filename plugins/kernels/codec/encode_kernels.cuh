// Shares out the pieces of encoding.hpp and rearrange.hpp among a grid's threads.
#pragma once

#include <kernels/codec/encode.hpp>
#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/dequant/int8_measuring.cuh>
#include <kernels/qgemm/layout/prepare.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

// Calls body(expert, row, column) for this thread's blocks.
template <class F, class Body>
QC_DEVICE void for_each_block(const PackedWeights& w, Body body) {
  const int64_t row_blocks = w.info.cols / F::block_length;
  const int64_t blocks = w.experts * Layout<F>::geometry().blocks(w.info.rows, w.info.cols);
  for (int64_t block = grid_thread(); block < blocks; block += grid_threads()) {
    const int64_t row = block / row_blocks * Layout<F>::block_rows;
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
    if (encode_block<F>(job, expert, row, column) != Encoded::whole && status != nullptr)
      atomicOr(status, QC_FAULT_VALUE);
  });
}

// A block takes an expert. That is slow, but so is any encoder that needs it.
template <class F>
__global__ void __launch_bounds__(1024) set_tensor_scales(const __grid_constant__ Encoding job) {
  const WeightsInfo& shape = job.packed.info;
  const DenseMatrix matrix = job.dense.matrix(blockIdx.x);
  uint32_t largest = 0;
  for (int64_t row = threadIdx.x / 32; row < shape.rows; row += blockDim.x / 32) {
    for (int64_t column = lane_index(); column < shape.cols; column += 32)
      largest = larger(largest, finite_magnitude(matrix.at(row, column)));
  }
  largest = block_reduce(largest, Largest{});
  if (threadIdx.x == 0) put_tensor_scale(job, blockIdx.x, largest, F::largest_unscaled);
}

// A warp takes a tile.
template <class F>
__global__ void __launch_bounds__(codec_threads) prepare_tiles(const __grid_constant__ Rearranging job) {
  const int64_t k_blocks = Layout<F>::geometry().k_blocks(job.canonical.info.cols);
  for (int64_t tile = grid_thread() / 32; tile < job.canonical.experts * job.tiles_down() * k_blocks;
       tile += grid_threads() / 32) {
    const int64_t down = tile / k_blocks;
    prepare_lane<F>(job, down / job.tiles_down(), down % job.tiles_down() * tile_rows,
                    tile % k_blocks * Layout<F>::k_block_cols, lane_index());
  }
}

// Neighbouring blocks of tokens that have one expert are measured once, by the first.
template <class F>
__global__ void __launch_bounds__(codec_threads) measure_rows(const __grid_constant__ RowMeasuring job) {
  constexpr int parts = codec_threads / tile_rows;
  if constexpr (decodes_with_planes<F>) {  // Then a product launches it.
    wait_for_previous_kernel();
    let_next_kernel_start();
  }
  const auto expert_of = [&](int64_t slot) {
    return job.block_expert != nullptr ? job.block_expert[slot] : slot;
  };
  for (int64_t task = blockIdx.x; task < job.slots * 2 * job.n_tiles; task += gridDim.x) {
    const int64_t first_slot = task / (2 * job.n_tiles);
    const int64_t expert = expert_of(first_slot);
    if (expert < 0 || (first_slot > 0 && expert_of(first_slot - 1) == expert)) continue;
    const int64_t row = (2 * job.first_n_tile + task % (2 * job.n_tiles)) * tile_rows + threadIdx.x / parts;
    const bool exists = row < job.w.info.rows && expert < job.w.experts;
    Magnitude largest;
    if constexpr (measures_on_tensor_cores<F>) {
      if (expert < job.w.experts) largest = measure_tile<F>(job.w, expert, row / tile_rows * tile_rows);
    } else if (exists) {
      largest = measure_row<F, true>(job.w, expert, row, threadIdx.x % parts, parts);
    }
    QC_UNROLL
    for (int distance = 1; distance < parts; distance *= 2)
      largest.bits = larger(largest.bits, __shfl_xor_sync(~0U, largest.bits, distance));
    for (int64_t slot = first_slot; slot < job.slots && expert_of(slot) == expert; ++slot)
      job.scale(slot, row) = exists ? largest.scale(largest_weight_code) : 1;
  }
}

template <class F>
__global__ void __launch_bounds__(codec_threads) unprepare_blocks(const __grid_constant__ Rearranging job) {
  for_each_block<F>(job.canonical, [&](int64_t expert, int64_t row, int64_t column) {
    unprepare_block<F>(job, expert, row, column);
  });
}

}  // namespace qc::kernels
