// Decodes the weights of the columns of int8_outliers.hpp. A block takes 16 rows, and a thread two slots of
// one.
#pragma once

#include <kernels/format/kernels.hpp>
#include <quixicore/sdk/cuda/floats.cuh>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

template <class F>
QC_DEVICE float prepared_weight(const PackedWeights& w, int row, int column) {
  const auto codes = codes_at<F, true>(w, 0, row, column);
  const uint32_t position = static_cast<uint32_t>(column) % F::block_length;
  const Place first{&w.info, 0, row, column - position};
  if constexpr (DecodesWholeBlocks<F> || HasLattice<F>) {
    float four[4];
    decode_codes<F, 4>(codes, first, position / 4 * 4, four);
    return position % 4 < 2 ? (position % 2 == 0 ? four[0] : four[1])
                            : (position % 2 == 0 ? four[2] : four[3]);
  } else {
    const Block block = codes.block(first);
    return F::group(block, static_cast<int>(position / F::group_length))
        .apply(value_of_code<F>(block, codes.code(position)));
  }
}

template <class F>
__global__ void __launch_bounds__(codec_threads)
    gather_outliers(const __grid_constant__ OutlierGathering job) {
  static_assert(codec_threads == tile_rows * outlier_slots / 2);
  const NTilePlace place = job.problem.locate(blockIdx.x / 2);
  const PackedWeights& w = job.problem.matrices[place.matrix].w;
  const int own_row = threadIdx.x % tile_rows, own_pair = threadIdx.x / tile_rows;
  const int row =
      smaller<int64_t>((2 * place.n_tile + blockIdx.x % 2) * tile_rows + own_row, w.info.rows - 1);
  wait_for_previous_kernel();
  let_next_kernel_start();  // Only now, since what follows relies on that wait.
  float weights[2];
  QC_UNROLL
  for (int i = 0; i < 2; ++i) weights[i] = prepared_weight<F>(w, row, job.outliers[2 * own_pair + i].column);
  reinterpret_cast<uint32_t*>(job.to + blockIdx.x * tile_rows + own_row)[own_pair] =
      BF16::pack(weights[0], weights[1]);
}

}  // namespace qc::kernels
