// A quicker measure_row, for formats that are measured at every run.
#pragma once

#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/dequant/int8_dequantizer.cuh>

namespace qc::kernels {

// The decoder must need no shared memory.
template <class F>
inline constexpr bool measures_on_tensor_cores = [] {
  if constexpr (decodes_with_planes<F> && !DecodesWholeBlocks<F>)
    return !GroupOf<F>::has_offset && decoder_bytes_of<F>().table + decoder_bytes_of<F>().per_tile == 0;
  return false;
}();

// By a block, whose warps take turns along K. Each 16 neighbouring threads get the parts of one row.
template <class F>
QC_DEVICE Magnitude measure_tile(const PackedWeights& w, int64_t expert, int64_t first_row) {
  using L = Layout<F>;
  constexpr int warps = codec_threads / 32;
  __shared__ uint32_t parts[tile_rows][4 * warps];
  const Place corner{&w.info, expert, first_row, 0};
  const uint8_t* const tiles = w.data + expert * w.expert_bytes + L::tile_offset(first_row, 0, w.info.cols);
  const auto k_blocks = static_cast<int>(L::geometry().k_blocks(w.info.cols));
  Int8Dequantizer<F, DecoderOf<F, F16>> tile(0);
  tile.start(corner);
  Magnitude largest[2];
#pragma unroll 2
  for (int k_block = warp_index(); k_block < k_blocks; k_block += warps) {
    const uint8_t* own = tiles + int64_t{k_block} * L::k_block_bytes;
    QC_UNROLL
    for (int k_tile = 0; k_tile < L::k_tiles_per_k_block; ++k_tile) {
      tile.measure(own + k_tile * L::k_tile_bytes,
                   {own + L::side_offset, corner.moved(0, k_block * L::k_block_cols), k_tile}, largest);
    }
  }
  __syncthreads();
  QC_UNROLL
  for (int row = 0; row < 2; ++row)
    parts[pair_row(lane_index(), row)][4 * warp_index() + lane_index() % 4] = largest[row].bits;
  __syncthreads();
  return {larger(parts[threadIdx.x / 16][threadIdx.x % 16], parts[threadIdx.x / 16][threadIdx.x % 16 + 16])};
}

}  // namespace qc::kernels
