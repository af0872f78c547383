// Applies a Mask to the scores of a warp's 16 rows. It holds nothing between tiles, because registers are
// scarce and most tiles lie wholly within every row's range.
#pragma once

#include <kernels/attention/softmax.cuh>
#include <kernels/common/quads.cuh>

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
      const uint32_t seen = scores_between(own.keys.begin - first, own.keys.end - first);
      const auto for_each_score = [&](auto body) {
        QC_UNROLL
        for (int i = 0; i < Count / 2; ++i)
          body(scores[i / 2 * 4 + 2 * half + i % 2], i / 2 * 8 + i % 2, (seen >> i & 1) != 0);
      };
      const uint16_t* values = &problem.mask.values.at<uint16_t>(place.outer, place.inner, place.head) +
                               rows.sequence.keys.first + first_key;
      if constexpr (Count % 16 == 0) {
        const bool is_whole = own.keys.begin <= first_key && first_key + 2 * Count <= own.keys.end;
        if (__all_sync(~0U, own.adds_values && is_whole && reinterpret_cast<uintptr_t>(values) % 16 == 0)) {
          if (const int ahead = 2 * Count + 32 * (lane_index() % 4); first_key + ahead < own.keys.end)
            prefetch_line(values + ahead);
          is_f16 ? add_chunks<F16>(scores, half, scale, values)
                 : add_chunks<BF16>(scores, half, scale, values);
          continue;
        }
      }
      for_each_score(
          [&](float& score, int /*column*/, bool is_seen) { score = is_seen ? score * scale : -INFINITY; });
      if (!own.adds_values) continue;
      for_each_score([&](float& score, int column, bool is_seen) {
        const uint16_t bits = is_seen ? values[acc_column(0) + column] : 0;
        score += is_f16 ? f16_to_float(bits) : bf16_to_float(bits);
      });
    }
  }

 private:
  // A bias is read for every score, so it comes in chunks.
  template <class T, int Count>
  QC_DEVICE static void add_chunks(float (&scores)[Count], int half, float scale, const uint16_t* values) {
    uint4 chunks[Count / 16];
    QC_UNROLL
    for (int i = 0; i < Count / 16; ++i)
      chunks[i] = reinterpret_cast<const uint4*>(values)[4 * i + lane_index() % 4];
    QC_UNROLL
    for (int i = 0; i < Count / 16; ++i) {
      uint32_t pairs[4] = {chunks[i].x, chunks[i].y, chunks[i].z, chunks[i].w};
      transpose_in_quad(pairs);
      QC_UNROLL
      for (int j = 0; j < 8; ++j) {
        float& score = scores[16 * i + j / 2 * 4 + 2 * half + j % 2];
        score = fmaf(score, scale, half_of<T>(pairs[j / 2], j % 2));
      }
    }
  }

  // A decoding sequence's keys count from the start of its range.
  [[nodiscard]] QC_DEVICE Mask::Row row(int query) const {
    const Mask::Row given = problem.mask.row(rows.sequence.batch, query, problem.keys.tokens);
    const int first = rows.sequence.keys.first;
    return {{given.keys.begin - first, given.keys.end - first}, given.adds_values};
  }
};

}  // namespace qc::kernels
