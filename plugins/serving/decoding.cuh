// Plans and launches one of the decoding kernels, and merge_parts after it.
#pragma once

#include <quixicore/sdk/cuda/launch.hpp>

#include "merge_parts.cuh"

namespace qc::serving {

template <class Problem>
class DecodingOf {
 public:
  DecodingOf() = default;

  template <class Shape, class Function>
  DecodingOf(const Planning& planning, const AttentionProblem& planned, Shape /*shape*/, Function kernel)
      : decode_(planning, kernel, true),
        merge_(planning, merge_parts),
        tile_keys_(Shape::tile_keys),
        merging_warps_(4 * planning.raw().gpu->multiprocessors) {
    const qc_gpu_info& gpu = *planning.raw().gpu;
    fixed_.head_groups_per_kv_head = larger(ceil_div(planned.group, +Shape::head_rows), 1);
    fixed_.head_groups = planned.kv_heads * fixed_.head_groups_per_kv_head;
    const int per_block = workers_per_block<Shape>(gpu, fixed_.head_groups);
    fixed_.splits =
        larger(gpu.multiprocessors * resident_workers<Shape>(gpu, per_block) / fixed_.head_groups, 1);
    fixed_.has_split_blocks = per_block > 1;
    fixed_.by_splits = Divisor(fixed_.splits);
    fixed_.by_head_groups = Divisor(fixed_.head_groups);
    fixed_.by_head_groups_per_kv_head = Divisor(fixed_.head_groups_per_kv_head);
    fixed_.head_rows = Shape::head_rows;
    fixed_.least_tiles = Shape::least_tiles;
    fixed_.query_heads = planned.kv_heads * planned.group;
    fixed_.part_width = Shape::value_width;
    grid_ = {dim3(fixed_.splits * fixed_.head_groups / per_block), 32 * Shape::warps * per_block,
             Shape::shared_bytes * per_block, 1, true};
  }

  [[nodiscard]] int compiled_arch() const { return decode_.compiled_arch(); }

  DecodeSchedule schedule(Arguments& in, const AttentionProblem& problem) const {
    DecodeSchedule plan = fixed_;
    const int sequences = larger(problem.queries.count, 1);
    Arguments::checked_extent("the count of tiles",
                              int64_t{sequences} * (problem.keys.tokens / tile_keys_ + 1));
    plan.sequences_per_split = ceil_div(sequences, plan.splits);
    plan.by_sequences = Divisor(sequences);
    plan.by_splits_per_sequence = Divisor(larger(plan.splits / sequences, 1));
    const int64_t rows = plan.part_row(plan.splits, problem.queries.count, 0);
    plan.split_ranges = in.workspace<SplitRange>(problem.queries.count);
    plan.part_masses = in.workspace<RowMass>(rows);
    plan.part_acc = in.workspace<float>(rows * plan.part_width);
    return plan;
  }

  void launch(const Call& call, Arguments& in, const Problem& problem) const {
    const DecodeSchedule plan = schedule(in, problem);
    const int pieces = ceil_div(problem.v.length, merged_columns);
    const int64_t all_pieces = int64_t{problem.queries.count} * plan.query_heads * pieces;
    // The lengths are not known here, so as many warps share a piece as the GPU would otherwise leave idle.
    int sharing = 1;
    while (sharing < most_merging_warps && all_pieces * sharing < merging_warps_) sharing *= 2;
    const int heads = larger(4 / sharing, 1);
    decode_.launch(call, grid_, problem, plan);
    const dim3 blocks(problem.queries.count, ceil_div(plan.query_heads, heads), pieces);
    const int threads = 32 * sharing * heads;
    const Grid grid{blocks, threads, sharing > 1 ? threads * int{sizeof(Merged)} : 0, 1, true};
    merge_.launch(call, grid, PartsToMerge(problem, plan, sharing));
  }

 private:
  template <class Shape>
  static int resident_workers(const qc_gpu_info& gpu, int per_block) {
    constexpr int reserved_bytes = 1024;
    const int blocks =
        gpu.shared_bytes_per_multiprocessor / (per_block * Shape::shared_bytes + reserved_bytes);
    return per_block * smaller(blocks, Shape::workers_per_multiprocessor / per_block);
  }

  // A divisor of the split, as large as can be without leaving much of a multiprocessor empty.
  template <class Shape>
  static int workers_per_block(const qc_gpu_info& gpu, int head_groups) {
    int count = 1;
    if constexpr (requires { Shape::least_in_block; }) count = Shape::least_in_block;
    while (count < Shape::most_in_block && head_groups % (2 * count) == 0 &&
           5 * resident_workers<Shape>(gpu, 2 * count) >= 4 * resident_workers<Shape>(gpu, count)) {
      count *= 2;
    }
    return count;
  }

  GpuKernel<Problem, DecodeSchedule> decode_;
  GpuKernel<PartsToMerge> merge_;
  DecodeSchedule fixed_{};
  Grid grid_{};
  int tile_keys_ = 1, merging_warps_ = 0;
};

using Decoding = DecodingOf<AttentionProblem>;

}  // namespace qc::serving
