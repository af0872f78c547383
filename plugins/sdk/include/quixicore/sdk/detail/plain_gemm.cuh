// Products in plain f32 arithmetic, on weights in either layout. A warp takes one row of W at a time.
#pragma once

#include <quixicore/sdk/cuda/threads.cuh>
#include <quixicore/sdk/detail/decode.hpp>
#include <quixicore/sdk/detail/format_kernels.hpp>
#include <quixicore/sdk/detail/problem.hpp>

namespace qc::sdk::detail {

// Lane i gets the product with the tile's token i. x has the epilogue's dtype.
template <class F, int Tokens>
QC_DEVICE float row_products(const Problem& problem, const PackedWeights& w, TokenTile tile, int64_t row) {
  float sums[Tokens] = {};
  QC_ROLLED
  for (int column = lane_index() * 4; column < problem.cols; column += 128) {
    float weights[4];
    decode_run<F, 4>(w, tile.expert, row, column, weights);
    QC_UNROLL
    for (int token = 0; token < Tokens; ++token) {
      if (token >= tile.count) break;
      const int64_t first = (tile.first + token) * problem.x.stride + column;
      QC_UNROLL
      for (int i = 0; i < 4; ++i)
        sums[token] =
            fmaf(weights[i], load_float(problem.x.data, problem.epilogue.dtype, first + i), sums[token]);
    }
  }
  float own = 0;
  QC_UNROLL
  for (int token = 0; token < Tokens; ++token) {
    const float sum = warp_reduce(sums[token], Add{});
    if (token == lane_index()) own = sum;
  }
  return own;
}

// For a problem with one matrix.
template <class F>
__global__ void __launch_bounds__(codec_threads) plain_gemm(const __grid_constant__ Problem problem) {
  const Matrix& matrix = problem.matrices[0];
  const int halves = problem.panel_granule();
  const int64_t outputs = matrix.w.info.rows / halves;
  for (int64_t task = grid_thread() / 32; task < problem.token_tiles(plain_gemm_tokens) * outputs;
       task += grid_threads() / 32) {
    const TokenTile tile = problem.token_tile(plain_gemm_tokens, static_cast<int>(task / outputs));
    if (tile.count == 0) continue;
    const int64_t output = task % outputs;
    float sum = 0;
    float up = 0;
    QC_ROLLED
    for (int half = halves - 1; half >= 0; --half) {
      up = sum;
      sum = row_products<F, plain_gemm_tokens>(problem, matrix.w, tile, output + half * outputs);
    }
    if (lane_index() >= tile.count) continue;
    problem.finish(matrix, tile.expert, tile.first + lane_index(), output,
                   [&](int64_t row) { return row == output ? sum : up; });
  }
}

// A block scores one panel for one token. Without `listed` that is every panel in turn, and out gets each
// one's best key. With it, [tokens, count] keys name the panels, and out gets all 32 keys of each.
template <class F>
__global__ void __launch_bounds__(32 * panel_rows)
    score_panels(const __grid_constant__ Problem problem, const uint64_t* listed, int count, uint64_t* out) {
  const Matrix& matrix = problem.matrices[0];
  for (int64_t task = blockIdx.x; task < int64_t{problem.tokens} * count; task += gridDim.x) {
    const auto token = static_cast<int>(task / count);
    const bool unused = listed != nullptr && listed[task] == 0;
    const int panel =
        listed != nullptr ? selected_index(listed[task]) / panel_rows : static_cast<int>(task % count);
    const int row = panel * panel_rows + warp_index();
    uint64_t key = 0;
    if (!unused && row < matrix.w.info.rows) {
      const float sum = row_products<F, 1>(problem, matrix.w, {token, 1, 0}, row);
      if (lane_index() == 0)
        key = problem.epilogue.selection.scorer(token).key(problem.biased(matrix, 0, row, sum), row);
    }
    if (listed != nullptr) {
      if (lane_index() == 0) out[task * panel_rows + warp_index()] = key;
    } else {
      key = block_reduce(key, Largest{});
      if (threadIdx.x == 0) out[task] = key;
    }
  }
}

}  // namespace qc::sdk::detail
