// Plans and launches one form of Hopper's forward kernel.
#pragma once

#include <kernels/attention/forward_sm90.cuh>
#include <kernels/attention/launch.hpp>

#include <functional>

namespace qc::kernels {

// A Source is made from the GPU's ordinal and the problem, and says which problems it `serves`.
class HopperForward {
 public:
  HopperForward() = default;

  template <class Source>
  static HopperForward plan(const Planning& planning, const AttentionProblem& planned) {
    using Shape = ForwardShape<Source>;
    const GpuKernel<AttentionProblem, ForwardWork, Source> kernel(
        planning,
        planned.dtype == QC_F16 ? attention_tile_sm90<F16, Source> : attention_tile_sm90<BF16, Source>, true);
    HopperForward form;
    form.serves_ = [](const AttentionProblem& problem) {
      if (!problem.has_aligned_rows() || !Source::serves(problem)) return false;
      return !Source::is_plain ||
             (problem.is_plain(Shape::key_width, Shape::value_width) && !problem.is_masked_or_mixed());
    };
    form.launch_ = [kernel, gpu = planning.raw().device.ordinal,
                    blocks = planning.raw().gpu->multiprocessors](const Call& call,
                                                                  const AttentionProblem& problem) {
      const ForwardWork work = divide(problem, Shape::rows, blocks);
      const Grid grid{dim3(smaller(work.parts, blocks)), Shape::threads, Shape::shared_bytes, 1, true};
      kernel.launch(call, grid, problem, work, Source(gpu, problem));
    };
    return form;
  }

  // Unless it does not serve the problem, or was never planned.
  bool try_launch(const Call& call, const AttentionProblem& problem) const {
    if (serves_ == nullptr || !serves_(problem)) return false;
    launch_(call, problem);
    return true;
  }

  static ForwardWork divide(const AttentionProblem& problem, int rows, int blocks) {
    const int tiles = count_parts(problem, problem.queries, problem.group, rows);
    if (tiles <= blocks || !(problem.scoring.causal || problem.mask.ranges.present())) return {tiles, 1};
    return {count_parts(problem, problem.queries, problem.group, 2 * rows), 2};
  }

 private:
  bool (*serves_)(const AttentionProblem&) = nullptr;
  std::function<void(const Call&, const AttentionProblem&)> launch_;
};

}  // namespace qc::kernels
