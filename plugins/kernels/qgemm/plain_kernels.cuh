// Products in plain f32 arithmetic, on weights in either layout. A warp takes one row of W at a time.
#pragma once

#include <kernels/codec/decode.hpp>
#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/problem.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

// Lane i gets the product with the tile's token i.
template <class F, int Tokens>
QC_DEVICE float row_products(const Problem& problem, const PackedWeights& w, TokenTile tile, int64_t row) {
  float acc[Tokens] = {};
  QC_ROLLED
  for (int column = lane_index() * 4; column < problem.cols; column += 128) {
    float weights[4];
    decode_run<F, 4>(w, tile.expert(), row, column, weights);
    QC_UNROLL
    for (int token = 0; token < Tokens; ++token) {
      if (token >= tile.count) break;
      const int64_t first = problem.x_offset(tile) + token * problem.x.stride + column;
      QC_UNROLL
      for (int i = 0; i < 4; ++i)
        acc[token] = fmaf(weights[i], load_float(problem.x.data, problem.x_dtype, first + i), acc[token]);
    }
  }
  float own = 0;
  QC_UNROLL
  for (int token = 0; token < Tokens; ++token) {
    const float sum = warp_reduce(acc[token], Add{});
    if (token == lane_index()) own = sum;
  }
  return own;
}

template <class F>
QC_DEVICE OutputSums output_sums(const Problem& problem, int matrix, TokenTile tile, int64_t output) {
  OutputSums sums;
  QC_ROLLED
  for (int half = problem.n_tile_granule() - 1; half >= 0; --half) {
    sums.up = sums.own;
    sums.own = row_products<F, plain_gemm_tokens>(
        problem, problem.matrices[matrix + half * problem.up_matrix].w, tile, output + half * problem.up_row);
  }
  return sums;
}

// For the problem's first y.
template <class F>
__global__ void __launch_bounds__(codec_threads) plain_gemm(const __grid_constant__ Problem problem) {
  const Matrix& matrix = problem.matrices[0];
  const int64_t outputs = problem.outputs(matrix);
  for (int64_t task = grid_thread() / 32; task < problem.token_tiles * outputs; task += grid_threads() / 32) {
    const TokenTile tile = problem.token_tile(static_cast<int>(task / outputs));
    if (tile.count == 0) continue;
    const int64_t output = task % outputs;
    const OutputSums sums = output_sums<F>(problem, 0, tile, output);
    if (lane_index() < tile.count) problem.finish(matrix, tile, tile.first + lane_index(), output, sums);
  }
}

// Finishes what a main loop has flagged. A block takes one n-tile for a few tokens.
template <class F>
__global__ void __launch_bounds__(codec_threads) redo_n_tiles(const __grid_constant__ Problem problem) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const RedoFlags flags = problem.redo_flags();
  if (flags.any() == 0) return;
  const int64_t tasks = int64_t{problem.token_tiles} * problem.n_tiles;
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    const TokenTile tile = problem.token_tile(static_cast<int>(task / problem.n_tiles));
    const auto n_tile = static_cast<int>(task % problem.n_tiles);
    const int token = tile.first + lane_index();
    const bool is_wanted = lane_index() < tile.count && flags.about(token, n_tile) != 0;
    if (!__any_sync(~0U, is_wanted)) continue;
    const NTilePlace place = problem.locate(n_tile);
    const Matrix& matrix = problem.matrices[place.matrix];
    const auto end = static_cast<int>(smaller<int64_t>((place.n_tile + 1) * n_tile_rows, matrix.w.info.rows));
    QC_ROLLED
    for (int row = place.n_tile * n_tile_rows + warp_index(); row < end; row += codec_threads / 32) {
      const OutputSums sums = output_sums<F>(problem, place.matrix, tile, row);
      if (!is_wanted) continue;
      if (problem.epilogue.mode == EpilogueParams::Mode::select) {
        const Selection& selection = problem.epilogue.selection;
        atomicMax(
            reinterpret_cast<unsigned long long*>(selection.keys) + int64_t{token} * problem.n_tiles + n_tile,
            selection.scorer(token).key(problem.biased(matrix, 0, row, sums.own), row));
      } else {
        problem.finish(matrix, tile, token, row, sums);
      }
    }
  }
}

// A block scores one n-tile for one token. Without `listed` that is every n-tile in turn, and out gets each
// one's best key. With it, [tokens, count] keys name the n-tiles, and out gets all 32 keys of each.
template <class F>
__global__ void __launch_bounds__(32 * n_tile_rows)
    score_n_tiles(const __grid_constant__ Problem problem, const uint64_t* listed, int count, uint64_t* out) {
  const Matrix& matrix = problem.matrices[0];
  for (int64_t task = blockIdx.x; task < int64_t{problem.tokens} * count; task += gridDim.x) {
    const auto token = static_cast<int>(task / count);
    const bool unused = listed != nullptr && listed[task] == 0;
    const int n_tile =
        listed != nullptr ? selected_index(listed[task]) / n_tile_rows : static_cast<int>(task % count);
    const int row = n_tile * n_tile_rows + warp_index();
    uint64_t key = 0;
    if (!unused && row < matrix.w.info.rows) {
      const float sum = row_products<F, 1>(problem, matrix.w, {token, 1, 0}, row);
      if (lane_index() == 0)
        key = problem.epilogue.selection.scorer(token).key(problem.biased(matrix, 0, row, sum), row);
    }
    if (listed != nullptr) {
      if (lane_index() == 0) out[task * n_tile_rows + warp_index()] = key;
    } else {
      key = block_reduce(key, Largest{});
      if (threadIdx.x == 0) out[task] = key;
    }
  }
}

}  // namespace qc::kernels
