#include <kernels/qgemm/int8_staging.hpp>

#include <kernels/qgemm/layout/expanded.hpp>

namespace qc::kernels {

Int8Staging::Int8Staging(const Planning& planning, const GemmRequest& request, bool may_expand)
    : quantize_(planning, quantizing_kernel(planning.dtype("dtype"), false)),
      quantize_after_prologue_(planning, quantizing_kernel(planning.dtype("dtype"), true)),
      measure_(planning, codec_kernels().measure_rows),
      expand_(planning, codec_kernels().expand_weights, true),
      geometry_(request.geometry),
      multiprocessors_(planning.raw().gpu->multiprocessors) {
  const auto aligned = [](uint64_t bytes) { return round_up<uint64_t>(bytes, QC_WORKSPACE_ALIGNMENT); };
  const auto tokens = static_cast<uint64_t>(request.tokens);
  const uint64_t blocks = request.block_tokens > 0 ? ceil_div(request.tokens, request.block_tokens) : 1;
  token_scales_offset_ = aligned(tokens * request.cols);
  const uint64_t scale_bytes = aligned(tokens * ceil_div(request.cols, k_tile_cols) * sizeof(float));
  shifts_offset_ = token_scales_offset_ + scale_bytes;
  row_scales_offset_ = shifts_offset_ + scale_bytes;
  const uint64_t measured = geometry_.int8_scale_bytes == 0 ? blocks * request.n_tiles() * n_tile_rows : 0;
  expanded_offset_ = row_scales_offset_ + aligned(measured * sizeof(float));
  bytes_ = expanded_offset_ +
           (may_expand ? Layout<Expanded>::geometry().prepared_bytes(request.rows, request.cols) : 0);
}

Int8Scales Int8Staging::run(const Call& call, char* workspace, Problem& problem, const Prologue& prologue,
                            bool expands) const {
  auto* const of_rows = reinterpret_cast<float*>(workspace + row_scales_offset_);
  const bool measures = geometry_.int8_scale_bytes == 0;
  if (measures) measure(call, problem, of_rows);
  if (expands)
    expand(call, problem, {nullptr, nullptr, of_rows},
           reinterpret_cast<uint8_t*>(workspace + expanded_offset_));
  const Quantizing job{problem.x,
                       prologue,
                       problem.cols,
                       problem.block_expert,
                       Divisor(problem.block_tokens),
                       reinterpret_cast<uint4*>(workspace),
                       reinterpret_cast<float*>(workspace + token_scales_offset_),
                       reinterpret_cast<uint32_t*>(workspace + shifts_offset_),
                       expands || measures};
  const int warps = ceil_div(problem.cols, 32 * rotations_per_thread * rotated_cols);
  const int threads = 32 * even_tile_length(warps, most_quantizing_threads / 32);
  const bool has_prologue = prologue.weight != nullptr || prologue.up.data != nullptr;
  (has_prologue ? quantize_after_prologue_ : quantize_)
      .launch(call, {.blocks = dim3(problem.tokens), .threads = threads, .dependent = true}, job);
  problem.x = {workspace, problem.cols};
  problem.x_dtype = QC_I8;
  return {job.scales, job.shifts, of_rows};
}

void Int8Staging::measure(const Call& call, const Problem& problem, float* scales) const {
  for (int i = 0; i < problem.matrix_count; ++i) {
    const Matrix& matrix = problem.matrices[i];
    const RowMeasuring job{without_outer_scale(matrix.w),
                           0,
                           matrix.n_tiles,
                           scales,
                           int64_t{problem.n_tiles} * n_tile_rows,
                           n_tile_rows,
                           ceil_div(problem.tokens, problem.block_tokens),
                           problem.block_expert};
    Grid grid = measuring_grid(job);
    grid.dependent = true;
    measure_.launch(call, grid, job);
    scales += int64_t{matrix.n_tiles} * n_tile_rows;
  }
}

void Int8Staging::expand(const Call& call, Problem& problem, const Int8Scales& scales, uint8_t* to) const {
  constexpr Geometry expanded = Layout<Expanded>::geometry();
  constexpr int warps = codec_threads / 32;
  const int tiles = 2 * problem.n_tiles * problem.k_blocks;
  const int blocks = smaller(ceil_div(tiles, warps), expanding_blocks_per_multiprocessor * multiprocessors_);
  const int shared_bytes =
      warps * (expanded.k_tile_bytes + geometry_.decoder.per_tile) + geometry_.decoder.ampere_table;
  expand_.launch(call, {dim3(blocks), codec_threads, shared_bytes, 1, true},
                 {problem, scales, EvenSplit(tiles, blocks * warps), to});
  for (int i = 0; i < problem.matrix_count; ++i) {
    problem.matrices[i].w.data = to;
    to += problem.matrices[i].n_tiles * expanded.n_tile_bytes(problem.cols);
  }
  problem.k_blocks = static_cast<int32_t>(expanded.k_blocks(problem.cols));
  problem.constant_weights = false;
}

}  // namespace qc::kernels
