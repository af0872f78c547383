// A first job for a few long rows, which a block each would read too slowly. Many blocks find the largest
// value of each segment, and the row's own block then reads only the segments that matter.
#pragma once

#include "selection.hpp"

namespace qc::sampling {

struct SegmentMaxima {
  static constexpr int threads = 256;
  using Shared = NothingShared;

  static constexpr int most_rows = 128;  // More fill the GPU by themselves.
  static constexpr int shortest_row = 8192;
  static constexpr int per_task = threads / 32;
  static constexpr int tasks_per_row = Segments::count / per_task;

  int32_t vocabulary;
  int64_t rows;  // 0 if the job does not pay
  View logits;
  float* maxima;

  explicit SegmentMaxima(Arguments& in)
      : vocabulary(in.extent("V")),
        rows(in.integer("R")),
        logits(in.view("logits")),
        maxima(in.workspace<float>(int64_t{most_rows} * Segments::count)) {
    if (rows > most_rows || vocabulary < shortest_row) rows = 0;
  }

  [[nodiscard]] int64_t count() const { return rows * tasks_per_row; }

  [[nodiscard]] QC_HD Segments of_row(int64_t row) const {
    return {rows > 0 ? maxima + row * Segments::count : nullptr, ceil_div(vocabulary, +Segments::count)};
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& /*nothing*/) const {
    const int64_t row = task / tasks_per_row;
    const int length = of_row(row).length;
    cg.for_each_warp(per_task, [&](const auto& warp, int i) {
      const int segment = static_cast<int>(task % tasks_per_row) * per_task + i;
      float largest = -INFINITY;
      warp.read(logits.row(row), segment * length + warp.rank, warp.size,
                smaller(segment * length + length, vocabulary),
                [&](float logit, int) { largest = fmaxf(largest, logit); });
      largest = largest_over(warp, largest);
      if (warp.leads()) maxima[row * Segments::count + segment] = usable(largest);
    });
  }
};

}  // namespace qc::sampling
