// Attention's gradients by cp.async and mma.sync. See gradient_tile.cuh.
#pragma once

#include "gradient_tile.cuh"

namespace qc::attention {

template <int Width>
struct AmpereBackward {
  static constexpr int warps = 4;
  static constexpr int threads = 32 * warps;
  static constexpr int rows = 16 * warps;
  static constexpr int columns = Width == 64 ? 64 : 32;
  static constexpr int tile_bytes = 2 * (rows + 2 * columns) * SharedTile<Width>::stride;
  static constexpr int shared_bytes = tile_bytes + 2 * columns * sizeof(RowTerms);
};

template <class T, int Width, bool ByKeys>
__global__ void __launch_bounds__(AmpereBackward<Width>::threads)
    attention_backward_sm80(const __grid_constant__ GradientProblem problem) {
  using Shape = AmpereBackward<Width>;
  constexpr int columns = Shape::columns;
  constexpr int warp_columns = columns / Shape::warps;
  let_next_kernel_start();
  wait_for_previous_kernel();
  problem.mark_stray_gradients(ByKeys);
  const GradientTile<ByKeys, Shape::rows, columns> tile(problem);
  if (tile.count == 0) return;
  const int warp = warp_index();
  const SharedTile<Width> shared{dynamic_shared()};
  const auto kept = [&](int which) { return shared.from(which * Shape::rows + 16 * warp); };
  const auto streamed = [&](int step, int which) {
    return shared.from(2 * Shape::rows + (step % 2 * 2 + which) * columns);
  };
  const auto column_terms = [&](int step) {
    return reinterpret_cast<RowTerms*>(shared.bytes + Shape::tile_bytes) + step % 2 * columns;
  };
  const auto start_loading = [&](int number) {
    const auto step = tile.step(number);
    const int first = warp * warp_columns;
    const auto load = [&](int which, const StoredRows& rows) {
      RowLoader<T, warp_columns, Width>::load_run(
          streamed(number, which).from(first), rows,
          {step.first.outer, step.first.inner + first, step.first.head}, step.count - first);
    };
    load(0, ByKeys ? problem.q : problem.k);
    load(1, ByKeys ? problem.d_o : problem.v);
    if (ByKeys && threadIdx.x < columns)
      column_terms(number)[threadIdx.x] = tile.terms_at(tile.column_place(step, threadIdx.x));
  };

  const RowLoader<T, 16, Width> loader([&](int row) { return tile.place(16 * warp + row); });
  loader.load_plain(kept(0), ByKeys ? problem.k : problem.q);
  loader.load_plain(kept(1), ByKeys ? problem.v : problem.d_o);
  if (tile.steps > 0) start_loading(0);
  RowTerms row_terms[2] = {};
  QC_UNROLL
  for (int half = 0; half < (ByKeys ? 0 : 2); ++half)
    row_terms[half] = tile.terms_at(tile.place(16 * warp + acc_row(half)));
  float scaled[1][Width / 2] = {};
  float dv[1][Width / 2] = {};

  QC_ROLLED
  for (int number = 0; number < tile.steps; ++number) {
    wait_for_all_copies();
    __syncthreads();
    if (number + 1 < tile.steps) start_loading(number + 1);
    float scores[1][columns / 2] = {};
    float gradients[1][columns / 2] = {};
    add_row_products<T, Width>(scores, kept(0), streamed(number, 0));
    add_row_products<T, Width>(gradients, kept(1), streamed(number, 1));
    tile.differentiate(tile.step(number), 16 * warp, ByKeys ? column_terms(number) : row_terms, scores[0],
                       gradients[0]);
    add_weighted_rows<T>(scaled, gradients, streamed(number, 0));
    if (ByKeys) add_weighted_rows<T>(dv, scores, streamed(number, 1));
  }
  wait_for_all_copies();
  tile.template store<T>(16 * warp, scaled[0], dv[0]);
}

}  // namespace qc::attention
