#include <kernels/qgemm/int8_staging.hpp>

#include <kernels/qgemm/layout/expanded.hpp>

#include <utility>

namespace qc::kernels {

constexpr int longest_tile_side = 256;

Int8Staging::Int8Staging(const Planning& planning, const GemmRequest& request, bool may_expand)
    : measure_(planning, codec_kernels().measure_rows),
      expand_(planning, codec_kernels().expand_weights, true),
      geometry_(request.geometry),
      multiprocessors_(planning.raw().gpu->multiprocessors) {
  for (const bool has_prologue : {false, true}) {
    const Int8Helpers helpers = int8_helpers(planning.dtype("dtype"), has_prologue);
    quantize_[has_prologue] = {planning, helpers.quantize};
    if (request.may_have_outliers()) choose_[has_prologue] = {planning, helpers.choose_outliers};
  }
  if (request.may_have_outliers()) gather_ = {planning, codec_kernels().gather_outliers};
  const auto reserve = [&](uint64_t bytes) {
    return std::exchange(bytes_, bytes_ + round_up<uint64_t>(bytes, QC_WORKSPACE_ALIGNMENT));
  };
  const auto tokens = static_cast<uint64_t>(request.tokens), rows = uint64_t{n_tile_rows} * request.n_tiles();
  const uint64_t blocks = request.block_tokens > 0 ? ceil_div(request.tokens, request.block_tokens) : 1;
  const uint64_t scale_bytes = tokens * ceil_div(request.cols, k_tile_cols) * sizeof(float);
  reserve(tokens * request.cols);
  token_scales_offset_ = reserve(scale_bytes);
  shifts_offset_ = reserve(scale_bytes);
  row_scales_offset_ = reserve(geometry_.int8_scale_bytes == 0 ? blocks * rows * sizeof(float) : 0);
  const auto reserve_outliers = [&](uint64_t count) {
    return reserve(request.may_have_outliers() ? (count + longest_tile_side) * sizeof(OutlierValues) : 0);
  };
  outliers_offset_ = reserve(outlier_slots * sizeof(Outlier));
  token_outliers_offset_ = reserve_outliers(tokens);
  row_outliers_offset_ = reserve_outliers(rows);
  expanded_offset_ =
      reserve(may_expand ? Layout<Expanded>::geometry().prepared_bytes(request.rows, request.cols) : 0);
}

Int8Scales Int8Staging::run(const Call& call, char* workspace, Problem& problem, const Prologue& prologue,
                            bool expands, bool has_outliers) const {
  auto* const of_rows = reinterpret_cast<float*>(workspace + row_scales_offset_);
  auto* const outliers = reinterpret_cast<Outlier*>(workspace + outliers_offset_);
  auto* const row_outliers = reinterpret_cast<OutlierValues*>(workspace + row_outliers_offset_);
  const bool measures = geometry_.int8_scale_bytes == 0;
  const bool has_prologue = prologue.weight != nullptr || prologue.up.data != nullptr;
  const Quantizing job{problem.x,
                       prologue,
                       problem.cols,
                       problem.block_expert,
                       Divisor(problem.block_tokens),
                       reinterpret_cast<uint4*>(workspace),
                       reinterpret_cast<float*>(workspace + token_scales_offset_),
                       reinterpret_cast<uint32_t*>(workspace + shifts_offset_),
                       has_outliers ? outliers : nullptr,
                       reinterpret_cast<OutlierValues*>(workspace + token_outliers_offset_),
                       expands || measures || has_outliers};
  if (has_outliers) {
    choose_[has_prologue].launch(
        call, {.blocks = dim3(outlier_slots), .threads = choosing_threads, .dependent = true}, job,
        problem.tokens, outliers);
    gather(call, {problem, outliers, row_outliers});
  }
  if (measures) measure(call, problem, of_rows);
  if (expands) {
    expand(call, problem, {nullptr, nullptr, of_rows},
           reinterpret_cast<uint8_t*>(workspace + expanded_offset_), has_outliers && !measures);
  }
  const int warps = ceil_div(problem.cols, 32 * rotations_per_thread * rotated_cols);
  const int threads = 32 * even_tile_length(warps, most_quantizing_threads / 32);
  quantize_[has_prologue].launch(
      call, {.blocks = dim3(problem.tokens), .threads = threads, .dependent = true}, job);
  problem.x = {workspace, problem.cols};
  problem.x_dtype = QC_I8;
  return {job.scales, job.shifts, of_rows, job.outlier_values, has_outliers ? row_outliers : nullptr};
}

void Int8Staging::gather(const Call& call, OutlierGathering job) const {
  for (Matrix& matrix : job.problem.matrices) matrix.w = without_outer_scale(matrix.w);
  gather_.launch(call, {.blocks = dim3(2 * job.problem.n_tiles), .threads = codec_threads, .dependent = true},
                 job);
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

void Int8Staging::expand(const Call& call, Problem& problem, const Int8Scales& scales, uint8_t* to,
                         bool follows_gathering) const {
  constexpr Geometry expanded = Layout<Expanded>::geometry();
  constexpr int warps = codec_threads / 32;
  const int tiles = 2 * problem.n_tiles * problem.k_blocks;
  const int blocks = smaller(ceil_div(tiles, warps), expanding_blocks_per_multiprocessor * multiprocessors_);
  const int shared_bytes =
      warps * (expanded.k_tile_bytes + geometry_.decoder.per_tile) + geometry_.decoder.ampere_table;
  expand_.launch(call, {dim3(blocks), codec_threads, shared_bytes, 1, true},
                 {problem, scales, EvenSplit(tiles, blocks * warps), to, follows_gathering});
  for (int i = 0; i < problem.matrix_count; ++i) {
    problem.matrices[i].w.data = to;
    to += problem.matrices[i].n_tiles * expanded.n_tile_bytes(problem.cols);
  }
  problem.k_blocks = static_cast<int32_t>(expanded.k_blocks(problem.cols));
  problem.constant_weights = false;
}

}  // namespace qc::kernels
