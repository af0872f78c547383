// Lets Hopper's copy engine read MLA's queries and its bf16 cache, 16 rows at a time.
#pragma once

#include <kernels/attention/boxed_tile.cuh>

#include "problems.hpp"

namespace qc::serving {

struct LatentMaps {
  static constexpr int width = mla_latent + mla_rotary, box_rows = 16;

  TensorMap q, cache;

  // For a plain problem. The engine takes no axis that repeats or runs backwards.
  static bool serve(const AttentionProblem& problem) {
    const auto advances = [](const View& view, int axis, int extent) {
      return extent == 1 || view.strides[axis] > 0;
    };
    const Pages& pages = problem.table.pages;
    return !problem.listed_keys.present() && pages.rows % box_rows == 0 && pages.count > 0 &&
           advances(problem.k.data, 0, pages.count) && advances(problem.k.data, 1, pages.rows) &&
           advances(problem.q.data, 0, problem.queries.count) && advances(problem.q.data, 2, problem.group);
  }

  LatentMaps(int32_t gpu, const AttentionProblem& problem)
      : q(map(gpu, problem.q.data, problem.queries.count, 2, problem.group)),
        cache(map(gpu, problem.k.data, problem.table.pages.count, 1, problem.table.pages.rows)) {}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // By one thread, which also arrives at the barrier. The rows are the first to leave L2.
  template <class Tile>
  QC_DEVICE static void copy(Tile to, const TensorMap& from, RowPlace first, Barrier done) {
    done.arrive_expecting(box_rows * 2 * width);
    const uint64_t policy = cache_policy(Reuse::none);
    QC_UNROLL
    for (int box = 0; box < width / 64; ++box) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], "
          "[%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(to.data) + box * Tile::box_bytes),
          "l"(&from), "r"(64 * box), "r"(first.inner), "r"(0), "r"(first.outer), "r"(done.address),
          "l"(policy)
          : "memory");
    }
  }
#endif

 private:
  static TensorMap map(int32_t gpu, const View& view, int count, int axis_of_rows, int rows) {
    const auto stride = [&](int axis) { return larger<int64_t>(view.strides[axis], 16); };
    return make_stack_map(
        gpu, {{view.data, 2, rows, width, stride(axis_of_rows), box_rows}, {1, count}, {16, stride(0)}});
  }
};

}  // namespace qc::serving
