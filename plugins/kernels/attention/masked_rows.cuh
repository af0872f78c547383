// Applies a Mask to the scores of a warp's 16 rows. It holds nothing between tiles, because registers are
// scarce and most tiles lie wholly within every row's range.
#pragma once

#include <kernels/attention/softmax.cuh>

namespace qc::kernels {

// A kernel that is never given a mask leaves the code out with `Enabled`.
template <bool Enabled>
struct MaskedRows {
  const AttentionProblem& problem;
  const QueryRows& rows;
  int first_row;

  // The keys that any of all the rows sees. By a whole warp.
  [[nodiscard]] QC_DEVICE KeyRange keys() const {
    const KeyRange unmasked = rows.keys(problem);
    if (!Enabled || !problem.mask.ranges.present()) return unmasked;
    KeyRange hull{unmasked.end, 0};
    QC_ROLLED
    for (int query = rows.query(problem, 0) + lane_index(); query <= rows.query(problem, rows.count);
         query += 32) {
      const KeyRange own = row(query).keys;
      if (own.begin < own.end) hull = {smaller(hull.begin, own.begin), larger(hull.end, own.end)};
    }
    const int begin = larger(__reduce_min_sync(~0U, hull.begin), unmasked.begin);
    return {begin, clamped(__reduce_max_sync(~0U, hull.end), begin, unmasked.end)};
  }

  // After the softmax has started.
  QC_DEVICE void start(RunningSoftmax& softmax) const {
    if (!Enabled || !problem.mask.present()) return;
    const Mask::Row own = row(rows.query(problem, first_row + lane_index() % 16));
    softmax.expect_mask({__reduce_max_sync(~0U, own.keys.begin), __reduce_min_sync(~0U, own.keys.end)},
                        __any_sync(~0U, own.adds_values));
  }

  template <int Count>
  QC_DEVICE void operator()(float (&scores)[Count], int first_key, float scale) const {
    if (!Enabled || !problem.mask.present()) return;
    const int first = first_key + acc_column(0);
    const bool is_f16 = problem.mask.values.dtype == QC_F16;
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const RowPlace place = rows.place(problem, smaller(first_row + acc_row(half), rows.count - 1));
      const Mask::Row own = row(place.inner);
      const auto for_each_score = [&](auto body) {
        QC_UNROLL
        for (int i = 0; i < Count / 2; ++i) {
          const int column = i / 2 * 8 + i % 2;
          body(scores[i / 2 * 4 + 2 * half + i % 2], column, own.keys.holds(first + column));
        }
      };
      for_each_score(
          [&](float& score, int /*column*/, bool is_seen) { score = is_seen ? score * scale : -INFINITY; });
      if (!own.adds_values) continue;
      const uint16_t* values = &problem.mask.values.at<uint16_t>(place.outer, place.inner, place.head) +
                               rows.sequence.keys.first + first;
      for_each_score([&](float& score, int column, bool is_seen) {
        const uint16_t bits = is_seen ? values[column] : 0;
        score += is_f16 ? f16_to_float(bits) : bf16_to_float(bits);
      });
    }
  }

 private:
  // A decoding sequence's keys count from the start of its range.
  [[nodiscard]] QC_DEVICE Mask::Row row(int query) const {
    const Mask::Row given = problem.mask.row(rows.sequence.batch, query, problem.keys.tokens);
    const int first = rows.sequence.keys.first;
    return {{given.keys.begin - first, given.keys.end - first}, given.adds_values};
  }
};

}  // namespace qc::kernels
