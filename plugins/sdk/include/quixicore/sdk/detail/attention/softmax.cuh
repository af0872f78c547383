// The softmax of 16 rows of queries over tiles of keys, without ever holding all of a row's scores.
#pragma once

#include <quixicore/sdk/detail/attention/load_rows.cuh>
#include <quixicore/sdk/detail/attention/problem.hpp>

namespace qc::sdk::detail {

inline constexpr float log2_of_e = 1.44269504F;

// tanh.approx is too coarse for a value that a cap of 50 then multiplies.
QC_DEVICE float quick_tanh(float x) {
  const float square = x * x;
  if (square < 0.01F) return fmaf(x * square, fmaf(square, 2.0F / 15, -1.0F / 3), x);
  return 1 - __fdividef(2, 1 + quick_exp2(2 * log2_of_e * x));
}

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

  [[nodiscard]] QC_DEVICE KeyRange keys(const AttentionProblem& problem) const {
    return problem.visible_keys(sequence, first / problem.group, (first + count - 1) / problem.group);
  }
};

// What turns a row's sums into its output.
struct RowTotal {
  float factor;
  float lse;

  // A sink takes its share of the softmax, and has no value.
  [[nodiscard]] QC_DEVICE RowTotal with_sink(float sink) const {
    if (sink == -INFINITY) return *this;
    const float with = fmaxf(lse, sink) + log1pf(expf(-fabsf(lse - sink)));
    return {factor * expf(lse - with), with};
  }
};

// Holds the state of a lane's two rows. Rows past the last stand in for it, and are dropped.
class RunningSoftmax {
 public:
  QC_DEVICE void start(const AttentionProblem& problem, const QueryRows& rows, int first_row) {
    const Scoring& scoring = problem.scoring;
    scale_ = scoring.scale * problem.k.head_scale(rows.kv_head, problem.faults, "k_scale");
    only_scales_ = scoring.softcap == 0 && !scoring.alibi.present() && scale_ > 0;
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const RowPlace place = rows.place(problem, smaller(first_row + sum_row(half), rows.count - 1));
      const int query = place.inner - rows.sequence.queries.first;
      positions_[half] = AttentionProblem::position(rows.sequence, query);
      slopes_[half] = scoring.slope(place.head);
      largest_[half] = -INFINITY;
      totals_[half] = 0;
    }
  }

  // Turns dot products into weights. Bit i of `present` says whether key first_key + i exists; it need only
  // be given where a cache may hide keys. The earlier sums must then be multiplied by `rescale`.
  template <int Count>
  QC_DEVICE void weigh(const Scoring& scoring, float (&scores)[Count], int first_key, int end_key,
                       float (&rescale)[2], uint64_t present = ~uint64_t{0}) {
    if (!only_scales_) adjust(scoring, scores, first_key);
    hide(scoring, scores, first_key, end_key, present);
    QC_UNROLL
    for (int half = 0; half < 2; ++half) rescale[half] = weigh_row(scores, half);
  }

  template <int Count>
  QC_DEVICE static void rescale_sums(float (&sums)[Count], const float (&rescale)[2]) {
    QC_UNROLL
    for (int e = 0; e < Count; ++e) sums[e] *= rescale[sum_half(e)];
  }

  // By every lane, at the end.
  [[nodiscard]] QC_DEVICE RowTotal total(int half) const {
    const float sum = row_reduce(totals_[half], Add{});
    if (sum == 0) return {0, -INFINITY};
    return {1 / sum, largest_[half] * (only_scales_ ? scale_ : 1) + logf(sum)};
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
      const int distance = first_key + sum_column(e) - positions_[sum_half(e)];
      scores[e] = fmaf(slopes_[sum_half(e)], static_cast<float>(distance), scores[e] * outer);
    }
  }

  template <int Count>
  QC_DEVICE void hide(const Scoring& scoring, float (&scores)[Count], int first_key, int end_key,
                      uint64_t present) const {
    constexpr int keys = 2 * Count;
    KeyRange seen[2];  // counted from first_key
    bool hides = (~present << (64 - smaller(keys, 64))) != 0;
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int own = positions_[half] - first_key;
      seen[half] = {scoring.window > 0 ? larger(own, -1) - scoring.window + 1 : 0,
                    scoring.causal ? own + 1 : end_key - first_key};
      hides = hides || seen[half].begin > 0 || seen[half].end < keys;
    }
    if (!__any_sync(~0U, hides)) return;
    QC_UNROLL
    for (int e = 0; e < Count; ++e) {
      const bool exists = keys > 64 || (present >> sum_column(e) % 64 & 1) != 0;
      if (!exists || !seen[sum_half(e)].holds(sum_column(e))) scores[e] = -INFINITY;
    }
  }

  template <int Count>
  QC_DEVICE float weigh_row(float (&scores)[Count], int half) {
    const auto each_score = [&](auto visit) {
      QC_UNROLL
      for (int i = 0; i < Count / 2; ++i) visit(scores[i / 2 * 4 + 2 * half + i % 2]);
    };
    float largest = largest_[half];
    each_score([&](float score) { largest = fmaxf(largest, score); });
    largest = row_reduce(largest, [](float a, float b) { return fmaxf(a, b); });
    const float base = largest == -INFINITY ? 0 : largest;
    const float gain = (only_scales_ ? scale_ : 1) * log2_of_e;
    const float rescale = quick_exp2((largest_[half] - base) * gain);
    // One fma would leave the rounding error of a large offset in the exponent.
    float offset = -base * gain;
    if (fabsf(offset) > 512) {
      each_score([&](float& score) { score -= base; });
      offset = 0;
    }
    float total = totals_[half] * rescale;
    each_score([&](float& score) { total += score = quick_exp2(fmaf(score, gain, offset)); });
    largest_[half] = largest;
    totals_[half] = total;
    return rescale;
  }

  float scale_;
  bool only_scales_;  // Scores then stay unscaled, and the exponential scales them for free.
  int positions_[2];
  float slopes_[2];
  float largest_[2];
  float totals_[2];  // this lane's part
};

// Writes 16 rows of o, from that column on, and their lse.
template <class T, int Count>
QC_DEVICE void store_outputs(const AttentionProblem& problem, const QueryRows& rows, int first_row,
                             const RunningSoftmax& softmax, const float (&sums)[Count],
                             int first_column = 0) {
  const float value_scale = problem.v.head_scale(rows.kv_head, problem.faults, "v_scale");
  QC_UNROLL
  for (int half = 0; half < 2; ++half) {
    const RowTotal unsunk = softmax.total(half);
    const RowPlace place = rows.place(problem, first_row + sum_row(half));
    if (!place.exists()) continue;
    const RowTotal total = unsunk.with_sink(problem.scoring.sink(place.head));
    store_sums<T>(problem.output(place).data + 2 * first_column, problem.v.length - first_column, sums, half,
                  total.factor * value_scale);
    if (problem.lse.present() && first_column == 0 && lane_index() % 4 == 0)
      problem.log_sum(place) = total.lse;
  }
}

}  // namespace qc::sdk::detail
