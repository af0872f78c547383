// mask_ranges. A task is a query's row of the mask.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::attention {
using namespace kernels;

struct MaskRanges {
  qc_dtype dtype;
  int64_t sequences;
  int32_t queries, keys;
  View mask, ranges;

  explicit MaskRanges(Arguments& in)
      : dtype(in.dtype("dtype")),
        sequences(in.integer("B")),
        queries(in.extent("Lq")),
        keys(in.extent("Lk")),
        mask(in.rows("mask")),
        ranges(in.view("ranges")) {}

  [[nodiscard]] Tasks tasks() const { return {sequences * queries, keys}; }

  // It counts in floats, which are exact up to the most keys.
  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, queries);
    int first = keys, last = -1, zeros = 0;
    cg.hold(keys, [&](int column) {
        return cg.load(mask.row(at.token, at.part), column);
      }).each([&](int column, const auto& chunk) {
      QC_UNROLL
      for (int i = 0; i < ThreadGroup::width; ++i) {
        if (chunk[i] == -INFINITY) continue;
        first = smaller(first, column + i);
        last = larger(last, column + i);
        zeros += chunk[i] == 0 ? 1 : 0;
      }
    });
    const auto largest = [&](int own) {
      return static_cast<int>(
          cg.reduce(static_cast<float>(own), -INFINITY, [](float a, float b) { return fmaxf(a, b); }));
    };
    const int end = largest(last) + 1;
    const int begin = smaller(-largest(-first), end);
    const float all_zeros = cg.reduce(static_cast<float>(zeros), 0, [](float a, float b) { return a + b; });
    if (!cg.leads()) return;
    int32_t* entry = &ranges.at<int32_t>(at.token, at.part);
    entry[0] = begin;
    entry[1] = end;
    entry[2] = static_cast<int>(all_zeros) < end - begin ? 1 : 0;
  }
};

}  // namespace qc::attention
