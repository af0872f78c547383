// Writes the weights of a product as layout/expanded.hpp has them. A warp takes a tile at a time.
#pragma once

#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/dequant/int8_dequantizer.cuh>
#include <kernels/qgemm/layout/expanded.hpp>
#include <quixicore/sdk/cuda/cache_hints.cuh>

namespace qc::kernels {

// Through the warp's own shared memory, so that the stores are whole lines.
template <class Tile>
QC_DEVICE void expand_k_tile(const Tile& tile, uint8_t* staging, uint8_t* to) {
  __syncwarp();
  QC_UNROLL
  for (int step = 0; step < int8_steps; ++step) {
    uint32_t a[4];
    tile.decode(step, a);
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int offset = swizzled_offset<k_tile_cols>(pair_row(lane_index(), i), 2 * step + i / 2);
      reinterpret_cast<uint32_t*>(staging + offset)[lane_index() % 4] = a[i];
    }
  }
  __syncwarp();
  QC_UNROLL
  for (int i = 0; i < Layout<Expanded>::tile_bytes / 16; i += 32)
    reinterpret_cast<uint4*>(to)[i + lane_index()] =
        reinterpret_cast<const uint4*>(staging)[i + lane_index()];
}

template <class F>
__global__ void __launch_bounds__(codec_threads, expanding_blocks_per_multiprocessor)
    expand_weights(const __grid_constant__ Expanding job) {
  using L = Layout<F>;
  using To = Layout<Expanded>;
  using Decoder = DecoderOf<F, F16, ampere_table_budget>;
  const Problem& problem = job.problem;
  const int warp = warp_index();
  uint8_t* const decoders = dynamic_shared() + codec_threads / 32 * To::tile_bytes;
  fill_decoder_table<F, Decoder>(decoders, codec_threads);
  Int8Dequantizer<F, Decoder> tile(decoder_memory<F>(decoders, warp));
  if (!job.follows_gathering) wait_for_previous_kernel();
  let_next_kernel_start();  // Only now, since quantize_tokens relies on that wait.

  const Share own = job.shares[blockIdx.x * (codec_threads / 32) + warp];
  QC_ROLLED
  for (int index = own.begin; index < own.end;) {
    const int down = index / problem.k_blocks, n_tile = down / 2, half = down % 2;
    const Place corner = problem.corner(0, n_tile).moved(half * tile_rows, 0);
    const float* scales = job.scales.of_n_tile<L>(problem, {}, n_tile) + half * tile_rows;
    const uint8_t* from = problem.n_tile_data<L>(0, n_tile) + half * L::tile_bytes;
    uint8_t* to = job.to + problem.stored_n_tile(n_tile) * To::geometry().n_tile_bytes(problem.cols);
    tile.start(corner);
    tile.take_scales(scales);
    int k_block = index - down * problem.k_blocks;
    if (k_block == 0 && lane_index() < tile_rows) {
      uint8_t* after = to + To::geometry().k_blocks(problem.cols) * To::k_block_bytes;
      reinterpret_cast<float*>(after)[half * tile_rows + lane_index()] = scales[lane_index()];
    }
    QC_ROLLED
    for (; k_block < problem.k_blocks && index < own.end; ++k_block, ++index) {
      const uint8_t* own_tile = from + int64_t{k_block} * L::k_block_bytes;
      if (k_block + 2 < problem.k_blocks && 128 * lane_index() < L::tile_bytes)
        prefetch_line(own_tile + 2 * L::k_block_bytes + 128 * lane_index());
      QC_UNROLL
      for (int k_tile = 0; k_tile < L::k_tiles_per_k_block; ++k_tile) {
        load_k_tile<F>(tile, own_tile, k_tile, corner.moved(0, k_block * L::k_block_cols));
        expand_k_tile(tile, decoders - (warp + 1) * To::tile_bytes,
                      to + int64_t{k_block * L::k_tiles_per_k_block + k_tile} * To::k_block_bytes +
                          half * To::tile_bytes);
      }
    }
  }
  if (blockIdx.x == 0) wait_for_previous_kernel();  // Others wait only for this kernel.
}

}  // namespace qc::kernels
