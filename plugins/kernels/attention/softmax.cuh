// The softmax of 16 rows of queries over tiles of keys, without ever holding all of a row's scores.
#pragma once

#include <kernels/attention/load_rows.cuh>
#include <kernels/attention/stray_rows.hpp>

namespace qc::kernels {

inline constexpr float log2_of_e = 1.44269504F;

// tanh.approx is too coarse for a value that a cap of 50 then multiplies.
QC_DEVICE float quick_tanh(float x) {
  const float square = x * x;
  const float near_zero = fmaf(x * square, fmaf(square, 2.0F / 15, -1.0F / 3), x);
  float inverse;  // It is volatile so that a tile's scores do not each get a branch.
  asm volatile("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1 + quick_exp2(2 * log2_of_e * x)));
  return square < 0.01F ? near_zero : fmaf(-2, inverse, 1);
}

QC_DEVICE KeyRange uniform_range(KeyRange range) { return {uniform(range.begin), uniform(range.end)}; }

// Bit i is for a lane's score i of a row, whose column is i / 2 * 8 + i % 2, counted from the lane's first.
QC_DEVICE uint32_t scores_between(int begin, int end) {
  const auto below = [](int column) {
    const int within = clamped(column, 0, 128);
    return static_cast<uint32_t>((uint64_t{1} << (within / 8 * 2 + smaller(within % 8, 2))) - 1);
  };
  return below(end) & ~below(begin);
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

  // Rows past the last stand in for it.
  [[nodiscard]] QC_DEVICE int query(const AttentionProblem& problem, int row) const {
    return problem.by_group.quotient(first + smaller(row, count - 1));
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
    const bool has_holes = ~present << (64 - smaller(2 * Count, 64)) != 0;
    score(scoring, scores, {first_key, end_key}, has_holes, present, mask);
    exponentiate(scores, rebase(scores, find_largest(scores), rescale));
  }

  // The same, but weights may grow to 2^8 before their base moves, which it then seldom does. Only if this
  // returns true, as it does in all lanes or none, is there a `rescale`. With `has_holes` it calls `mask`.
  template <int Count, class ApplyMask>
  QC_DEVICE bool weigh_lazily(const Scoring& scoring, float (&scores)[Count], KeyRange left,
                              float (&rescale)[2], bool has_holes, ApplyMask mask) {
    score(scoring, scores, left, has_holes, ~uint64_t{0}, mask);
    const float2 largest = find_largest(scores);
    float2 offsets = own_offsets();
    const float growth = fmaxf(largest.x - largest_[0], largest.y - largest_[1]) * gain();
    const bool moves = __any_sync(~0U, (growth > 8) | are_large(offsets));
    if (moves) offsets = rebase(scores, largest, rescale);
    exponentiate(scores, offsets);
    return moves;
  }

  template <int Count>
  QC_DEVICE static void rescale_acc(float (&acc)[Count], const float (&rescale)[2]) {
    QC_UNROLL
    for (int e = 0; e < Count; ++e) acc[e] *= rescale[acc_half(e)];
  }

  // A condition that all lanes share, in a form that seems to depend on the weights. ptxas then takes the
  // exponentials before a branch on it, and does not put them off until after a later wait.
  [[nodiscard]] QC_DEVICE bool after_weights(bool condition) const {
    return __any_sync(~0U, condition | (totals_[0] + totals_[1] < 0));
  }

  // By every lane, at the end.
  [[nodiscard]] QC_DEVICE RowMass mass(int half) const {
    const float total = row_reduce(totals_[half], Add{});
    return {largest_[half] * (only_scales_ ? scale_ : 1), total};
  }

 private:
  [[nodiscard]] QC_DEVICE float gain() const { return (only_scales_ ? scale_ : 1) * log2_of_e; }
  [[nodiscard]] QC_DEVICE float base(int half) const {
    return largest_[half] == -INFINITY ? 0 : largest_[half];
  }

  template <int Count, class ApplyMask>
  QC_DEVICE void score(const Scoring& scoring, float (&scores)[Count], KeyRange left, bool has_holes,
                       uint64_t present, ApplyMask mask) const {
    if (!only_scales_) adjust(scoring, scores, left.begin);
    const bool is_at_edge = left.begin < seen_by_all_.begin || left.begin + 2 * Count > seen_by_all_.end;
    if (is_at_edge || has_holes) {
      mask(scores, left.begin, only_scales_ && scale_ != scoring.scale ? scoring.scale : 1);
      hide(scoring, scores, left.begin, left.end, present);
    }
  }

  template <int Count>
  QC_DEVICE void adjust(const Scoring& scoring, float (&scores)[Count], int first_key) const {
    if (scoring.softcap > 0) {
      const float inner = scale_ / scoring.softcap;
      QC_UNROLL
      for (float& score : scores) score = scoring.softcap * quick_tanh(score * inner);
      if (!scoring.alibi.present()) return;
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
      // In a long row, bits take a third of the instructions of comparisons.
      const uint32_t seen = scores_between(begin, end);
      QC_UNROLL
      for (int i = 0; i < Count / 2; ++i) {
        const int column = i / 2 * 8 + i % 2;
        const bool is_outside = Count >= 32 ? (seen >> i & 1) == 0 : column < begin || column >= end;
        if (is_outside || (absent >> column % 64 & 1) != 0) scores[i / 2 * 4 + 2 * half + i % 2] = -INFINITY;
      }
    }
  }

  // Of this lane's scores so far, in each row. Several chains hide the latency of a maximum.
  template <int Count>
  [[nodiscard]] QC_DEVICE float2 find_largest(const float (&scores)[Count]) const {
    float chains[8];
    QC_UNROLL
    for (int e = 0; e < Count; ++e) chains[e % 8] = e < 8 ? scores[e] : fmaxf(chains[e % 8], scores[e]);
    const auto of_row = [&](int half) {
      const float* own = chains + 2 * half;
      return fmaxf(fmaxf(fmaxf(own[0], own[1]), fmaxf(own[4], own[5])), largest_[half]);
    };
    return {of_row(0), of_row(1)};
  }

  [[nodiscard]] QC_DEVICE float2 own_offsets() const { return {-base(0) * gain(), -base(1) * gain()}; }

  // One fma would leave the rounding error of such an offset in the exponent.
  QC_DEVICE static bool are_large(float2 offsets) { return fmaxf(fabsf(offsets.x), fabsf(offsets.y)) > 512; }

  // Gives the offsets of the exponents.
  template <int Count>
  QC_DEVICE float2 rebase(float (&scores)[Count], float2 largest, float (&rescale)[2]) {
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float before = largest_[half];
      largest_[half] =
          row_reduce(half == 0 ? largest.x : largest.y, [](float a, float b) { return fmaxf(a, b); });
      rescale[half] = quick_exp2((before - base(half)) * gain());
      totals_[half] *= rescale[half];
    }
    if (!are_large(own_offsets())) return own_offsets();
    QC_UNROLL
    for (int e = 0; e < Count; ++e) scores[e] -= base(acc_half(e));
    return {0, 0};
  }

  template <int Count>
  QC_DEVICE void exponentiate(float (&scores)[Count], float2 offsets) {
    QC_UNROLL
    for (int e = 0; e < Count; ++e)
      totals_[acc_half(e)] += scores[e] =
          quick_exp2(fmaf(scores[e], gain(), acc_half(e) == 0 ? offsets.x : offsets.y));
  }

  KeyRange seen_by_all_;
  float scale_;
  bool only_scales_;  // Scores then stay unscaled, and the exponential scales them for free.
  int positions_[2];
  float slopes_[2];
  float largest_[2];
  float totals_[2];  // this lane's part
};

}  // namespace qc::kernels
