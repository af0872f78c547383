// The softmax of 16 rows of queries over tiles of keys, without ever holding all of a row's scores.
#pragma once

#include <kernels/attention/load_rows.cuh>
#include <kernels/attention/stray_rows.hpp>

namespace qc::kernels {

inline constexpr float log2_of_e = 1.44269504F;

// tanh.approx is too coarse for a value that a cap of 50 then multiplies.
QC_DEVICE float quick_tanh(float x) {
  const float square = x * x;
  if (square < 0.01F) return fmaf(x * square, fmaf(square, 2.0F / 15, -1.0F / 3), x);
  return 1 - __fdividef(2, 1 + quick_exp2(2 * log2_of_e * x));
}

QC_DEVICE KeyRange uniform_range(KeyRange range) { return {uniform(range.begin), uniform(range.end)}; }

// Some packed rows of one sequence and one KV head.
struct QueryRows {
  Sequence sequence;
  int kv_head;
  int first;
  int count;

  [[nodiscard]] QC_DEVICE static QueryRows of(const AttentionProblem& problem, const Sequence& sequence,
                                              int kv_head, int first, int most) {
    return {sequence, kv_head, first, clamped(sequence.queries.count * problem.group - first, 0, most)};
  }

  [[nodiscard]] QC_DEVICE RowPlace place(const AttentionProblem& problem, int row) const {
    return row < count ? problem.query_place(sequence, kv_head, first + row) : no_row;
  }

  // Rows past the last stand in for it.
  [[nodiscard]] QC_DEVICE int query(const AttentionProblem& problem, int row) const {
    return static_cast<int>(static_cast<uint32_t>(first + smaller(row, count - 1)) /
                            static_cast<uint32_t>(problem.group));
  }

  [[nodiscard]] QC_DEVICE KeyRange keys(const AttentionProblem& problem) const {
    return problem.visible_keys(sequence, query(problem, 0), query(problem, count));
  }
};

// What turns a row's accumulators into its output.
struct RowTotal {
  float factor;
  float lse;
};

// A row's largest score, and the sum of its weights exp(score - largest).
struct alignas(8) RowMass {
  float largest = -INFINITY;
  float total = 0;

  // A sink takes its share of the softmax, and has no value.
  [[nodiscard]] QC_DEVICE RowTotal with_sink(float sink) const {
    const float base = fmaxf(largest, sink);
    if (largest == -INFINITY && sink == -INFINITY && total == 0) return {0, -INFINITY};
    const float share = quick_exp2((largest - base) * log2_of_e);
    const float sum = fmaf(total, share, quick_exp2((sink - base) * log2_of_e));
    return {__fdividef(share, sum), base + __logf(sum)};
  }
};

struct NoMask {
  template <int Count>
  QC_DEVICE void operator()(float (&/*scores*/)[Count], int /*first_key*/, float /*scale*/) const {}
};

// Holds the state of a lane's two rows. Rows past the last stand in for it, and are dropped.
class RunningSoftmax {
 public:
  // `plain` is a constant, which says that the problem is so.
  QC_DEVICE void start(const AttentionProblem& problem, const QueryRows& rows, int first_row,
                       bool plain = false) {
    const Scoring& scoring = problem.scoring;
    scale_ = scoring.scale * (plain ? 1 : problem.k.head_scale(rows.kv_head, problem.faults, "k_scale"));
    only_scales_ = plain || (scoring.only_scales() && scale_ > 0);
    const KeyRange earliest =
        problem.visible_keys(rows.sequence, rows.query(problem, first_row), rows.query(problem, first_row));
    const int latest = rows.query(problem, first_row + 15);
    seen_by_all_ = {problem.visible_keys(rows.sequence, latest, latest).begin, earliest.end};
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const RowPlace place = rows.place(problem, smaller(first_row + acc_row(half), rows.count - 1));
      const int query = place.inner - rows.sequence.queries.first;
      positions_[half] = AttentionProblem::position(rows.sequence, query);
      slopes_[half] = scoring.slope(place.head);
      largest_[half] = -INFINITY;
      totals_[half] = rows.sequence.is_spoilt() ? NAN : 0;
    }
  }

  // weigh() calls its `mask` for the tiles that reach outside `seen_by_all`. One that adds values gets all
  // tiles, and must scale the scores first.
  QC_DEVICE void expect_mask(KeyRange seen_by_all, bool adds_values) {
    seen_by_all_ = {larger(seen_by_all_.begin, seen_by_all.begin),
                    adds_values ? 0 : smaller(seen_by_all_.end, seen_by_all.end)};
    if (adds_values && only_scales_) scale_ = 1;
  }

  // The outputs of all its rows become NaN. It is enough for one lane of each quad to call it.
  QC_DEVICE void spoil() { totals_[0] = totals_[1] = NAN; }

  // Bit i of `keys` stands for key first_key + i. The rows that see one of them become NaN.
  QC_DEVICE void spoil_rows_that_see(const Scoring& scoring, int first_key, uint64_t keys) {
    const auto below = [](int count) {
      return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << larger(count, 0)) - 1;
    };
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int own = positions_[half] - first_key;
      const int begin = scoring.window > 0 ? larger(own, -1) - scoring.window + 1 : 0;
      if ((keys & ~below(begin) & below(scoring.causal ? own + 1 : 64)) != 0) totals_[half] = NAN;
    }
  }

  // Turns dot products into weights. Bit i of `present` says whether key first_key + i exists; it need only
  // be given where a cache may hide keys. The earlier accumulators must then be multiplied by `rescale`.
  template <int Count, class ApplyMask = NoMask>
  QC_DEVICE void weigh(const Scoring& scoring, float (&scores)[Count], int first_key, int end_key,
                       float (&rescale)[2], uint64_t present = ~uint64_t{0}, ApplyMask mask = {}) {
    if (!only_scales_) adjust(scoring, scores, first_key);
    constexpr int keys = 2 * Count;
    if (first_key < seen_by_all_.begin || first_key + keys > seen_by_all_.end ||
        ~present << (64 - smaller(keys, 64)) != 0) {
      mask(scores, first_key, scale_ == scoring.scale ? 1 : scoring.scale);
      hide(scoring, scores, first_key, end_key, present);
    }
    exponentiate(scores, rescale);
  }

  template <int Count>
  QC_DEVICE static void rescale_acc(float (&acc)[Count], const float (&rescale)[2]) {
    QC_UNROLL
    for (int e = 0; e < Count; ++e) acc[e] *= rescale[acc_half(e)];
  }

  // By every lane, at the end.
  [[nodiscard]] QC_DEVICE RowMass mass(int half) const {
    const float total = row_reduce(totals_[half], Add{});
    return {largest_[half] * (only_scales_ ? scale_ : 1), total};
  }

 private:
  template <int Count>
  QC_DEVICE void adjust(const Scoring& scoring, float (&scores)[Count], int first_key) const {
    if (scoring.softcap > 0) {
      const float inner = scale_ / scoring.softcap;
      QC_UNROLL
      for (float& score : scores) score = scoring.softcap * quick_tanh(score * inner);
    }
    const float outer = scoring.softcap > 0 ? 1 : scale_;
    QC_UNROLL
    for (int e = 0; e < Count; ++e) {
      const int distance = first_key + acc_column(e) - positions_[acc_half(e)];
      scores[e] = fmaf(slopes_[acc_half(e)], static_cast<float>(distance), scores[e] * outer);
    }
  }

  template <int Count>
  QC_DEVICE void hide(const Scoring& scoring, float (&scores)[Count], int first_key, int end_key,
                      uint64_t present) const {
    const uint64_t absent = 2 * Count > 64 ? 0 : ~present >> acc_column(0);
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      // Counted from the lane's first column.
      const int first = first_key + acc_column(0);
      const int own = positions_[half] - first;
      const int begin = scoring.window > 0 ? larger(own, -1) - scoring.window + 1 : 0;
      const int end = scoring.causal ? own + 1 : end_key - first;
      QC_UNROLL
      for (int i = 0; i < Count / 2; ++i) {
        const int column = i / 2 * 8 + i % 2;
        if (column < begin || column >= end || (absent >> column % 64 & 1) != 0)
          scores[i / 2 * 4 + 2 * half + i % 2] = -INFINITY;
      }
    }
  }

  template <int Count>
  QC_DEVICE void exponentiate(float (&scores)[Count], float (&rescale)[2]) {
    const float gain = (only_scales_ ? scale_ : 1) * log2_of_e;
    float largest[2] = {largest_[0], largest_[1]};
    QC_UNROLL
    for (int e = 0; e < Count; ++e) largest[acc_half(e)] = fmaxf(largest[acc_half(e)], scores[e]);
    float bases[2];
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      largest[half] = row_reduce(largest[half], [](float a, float b) { return fmaxf(a, b); });
      bases[half] = largest[half] == -INFINITY ? 0 : largest[half];
      rescale[half] = quick_exp2((largest_[half] - bases[half]) * gain);
      largest_[half] = largest[half];
      totals_[half] *= rescale[half];
    }
    // One fma would leave the rounding error of a large offset in the exponent.
    if (fmaxf(fabsf(bases[0]), fabsf(bases[1])) * gain > 512) {
      QC_UNROLL
      for (int e = 0; e < Count; ++e) scores[e] -= bases[acc_half(e)];
      bases[0] = bases[1] = 0;
    }
    const float offsets[2] = {-bases[0] * gain, -bases[1] * gain};
    QC_UNROLL
    for (int e = 0; e < Count; ++e)
      totals_[acc_half(e)] += scores[e] = quick_exp2(fmaf(scores[e], gain, offsets[acc_half(e)]));
  }

  KeyRange seen_by_all_;
  float scale_;
  bool only_scales_;  // Scores then stay unscaled, and the exponential scales them for free.
  int positions_[2];
  float slopes_[2];
  float largest_[2];
  float totals_[2];  // this lane's part
};

// Writes 16 rows of o, and their lse.
template <class T, bool Plain, bool AnyDtype, int Count>
QC_DEVICE void store_outputs(const AttentionProblem& problem, const QueryRows& rows, int first_row,
                             const RunningSoftmax& softmax, const float (&acc)[Count]) {
  const float value_scale = Plain ? 1 : problem.v.head_scale(rows.kv_head, problem.faults, "v_scale");
  QC_UNROLL
  for (int half = 0; half < 2; ++half) {
    const RowMass mass = softmax.mass(half);
    const RowPlace place = rows.place(problem, first_row + acc_row(half));
    if (!place.exists()) continue;
    const RowTotal total = mass.with_sink(problem.scoring.sink(place.head));
    const Vector row = problem.output(place);
    const float factor = total.factor * value_scale;
    if constexpr (AnyDtype) {
      store_acc_as_any<Plain>(row, problem.v.length, acc, half, factor);
    } else {
      store_acc<T, Plain>(row.data, problem.v.length, acc, half, factor);
    }
    if (problem.lse.present() && lane_index() % 4 == 0) problem.log_sum(place) = total.lse;
  }
}

}  // namespace qc::kernels
