// What the backward kernels share. Each runs twice, so that no sum needs an atomic:
//
//   by queries: a block keeps rows of q and do, streams k and v, and writes dq.
//   by keys:    a block keeps rows of k and v, streams q and do of the group's heads, and writes dk and dv.
//
// Either way, the first kept tensor times the first streamed one gives the scores, and the second pair gives
// the gradients of the probabilities.
#pragma once

#include <kernels/attention/key_tiles.cuh>
#include <kernels/rowwise/job.hpp>

#include "problems.hpp"

namespace qc::attention {

// Probabilities are kept this much larger, or f16 would lose the small ones, of which a distant key has no
// others.
inline constexpr int log2_of_lift = 8;
inline constexpr float unlift = 1.0F / (1 << log2_of_lift);

// Of one query in one head.
struct alignas(8) RowTerms {
  float log2_sum;  // less log2_of_lift; +inf makes all its probabilities 0
  float expected;  // the sum of do * o, times unlift
};

struct GradientProblem : BackwardProblem {
  RowTerms* terms;

  explicit GradientProblem(Arguments& in)
      : BackwardProblem(in), terms(in.workspace<RowTerms>(all_queries() * kv_heads * group)) {}

  [[nodiscard]] QC_HD int64_t all_queries() const {
    return int64_t{queries.tokens} * (is_ragged() ? 1 : queries.count);
  }

  [[nodiscard]] QC_HD RowTerms& terms_of(RowPlace place) const {
    const int64_t before = is_ragged() ? 0 : int64_t{place.outer} * queries.tokens;
    return terms[place.head * all_queries() + before + place.inner];
  }
};

// A rowwise job.
struct FindRowTerms : GradientProblem {
  explicit FindRowTerms(Arguments& in) : GradientProblem(in) {
    in.rows("o");
    in.rows("do");
  }

  [[nodiscard]] Tasks tasks() const { return {all_queries() * kv_heads * group, q.length}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart of_head(task, kv_heads * group);
    const TokenPart of_batch(of_head.token, queries.tokens);
    const RowPlace place{static_cast<int32_t>(of_batch.token), of_batch.part, of_head.part};
    const auto row = cg.hold(q.length, [&](int column) {
      return both(cg.load(output(place), column), cg.load(d_o.row(place), column));
    });
    const float expected = row.sum([](const auto& held, int i) { return held.first[i] * held.second[i]; });
    if (cg.leads())
      terms_of(place) = {
          log_sum(place) == -INFINITY ? INFINITY : fmaf(log_sum(place), log2_of_e, -log2_of_lift),
          expected * unlift};
  }
};

// One block's rows, and the steps in which it streams the others. Every warp makes its own.
template <bool ByKeys, int Rows, int Columns>
class GradientTile {
 public:
  struct Step {
    RowPlace first;
    int count;
  };

  int count = 0;  // of the kept rows
  int steps = 0;

  QC_DEVICE explicit GradientTile(const GradientProblem& problem) : problem_(problem) {
    const PartOfHead part(problem, 1, Rows, part_number(), ByKeys);
    sequence_ = part.sequence;
    head_ = part.kv_head;
    const int tiles = ceil_div(kept().count, Rows);
    if (part.index < 0 || part.index >= tiles) return;
    // Under a causal mask the costliest start first.
    first_ = (ByKeys ? part.index : tiles - 1 - part.index) * Rows;
    count = smaller(kept().count - first_, Rows);
    range_ = ByKeys ? visible_queries() : problem.visible_keys(sequence_, first_, first_ + count - 1);
    steps = ceil_div(range_.end - range_.begin, Columns) * heads();
  }

  [[nodiscard]] QC_DEVICE RowPlace place(int row) const {
    return {row < count ? sequence_.batch : -1, kept().first + first_ + row, head_};
  }

  // Backwards, so that blocks of one head meet the same queries at about the same time.
  [[nodiscard]] QC_DEVICE Step step(int number) const {
    const int first = range_.begin + (steps - 1 - number) / heads() * Columns;
    const int head = ByKeys ? head_ * problem_.group + number % heads() : head_ / problem_.group;
    return {{sequence_.batch, streamed().first + first, head}, smaller(streamed().count - first, Columns)};
  }

  [[nodiscard]] QC_DEVICE RowTerms terms_at(RowPlace place) const {
    return place.exists() ? problem_.terms_of(place) : RowTerms{INFINITY, 0};
  }

  [[nodiscard]] QC_DEVICE static RowPlace column_place(const Step& step, int column) {
    return {column < step.count ? step.first.outer : -1, step.first.inner + column, step.first.head};
  }

  // For a warp's 16 rows. Scores become probabilities, and the gradients of those become the gradients of the
  // scores. `terms` are the step's columns' by keys, and else the lane's two rows'.
  template <int Count>
  QC_DEVICE void differentiate(const Step& step, int first_row, const RowTerms* terms, float (&scores)[Count],
                               float (&gradients)[Count]) const {
    const Scoring& scoring = problem_.scoring;
    const int column = step.first.inner - streamed().first;
    const int row = first_ + first_row;
    // From the query to the key, at the tile's corner.
    const int corner = ByKeys ? row - AttentionProblem::position(sequence_, column)
                              : column - AttentionProblem::position(sequence_, row);
    const int farthest = corner + (ByKeys ? 15 : Columns - 1);
    const int nearest = corner - (ByKeys ? Columns - 1 : 15);
    const KeyRange seen{scoring.window > 0 ? 1 - scoring.window : INT32_MIN, scoring.causal ? 1 : INT32_MAX};
    const auto own = [&](int e) { return terms[ByKeys ? acc_column(e) : acc_half(e)]; };

    if (scoring.softcap == 0 && !scoring.alibi.present() && step.count == Columns && seen.holds(nearest) &&
        seen.holds(farthest)) {
      QC_UNROLL
      for (int e = 0; e < Count; ++e) {
        scores[e] = quick_exp2(fmaf(scores[e], scoring.scale * log2_of_e, -own(e).log2_sum));
        gradients[e] = scores[e] * fmaf(gradients[e], unlift, -own(e).expected);
      }
      return;
    }
    const float slope = scoring.slope(ByKeys ? step.first.head : head_);
    QC_UNROLL
    for (int e = 0; e < Count; ++e) {
      scores[e] *= scoring.scale;
      gradients[e] = fmaf(gradients[e], unlift, -own(e).expected);
    }
    if (scoring.softcap > 0) bend(scores, gradients);
    QC_UNROLL
    for (int e = 0; e < Count; ++e) {
      const int across = acc_column(e) - acc_row(acc_half(e));
      const int distance = corner + (ByKeys ? -across : across);
      const float score = fmaf(slope, static_cast<float>(distance), scores[e]);
      const bool visible = seen.holds(distance) && acc_column(e) < step.count;
      scores[e] = visible ? quick_exp2(fmaf(score, log2_of_e, -own(e).log2_sum)) : 0;
      gradients[e] = visible ? scores[e] * gradients[e] : 0;
    }
  }

  // The accumulators of a warp's 16 rows: of dq or dk, and of dv.
  template <class T, int Count>
  QC_DEVICE void store(int first_row, const float (&scaled)[Count], const float (&dv)[Count]) const {
    const float one = sequence_.is_spoilt() ? NAN : 1;
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const RowPlace at = place(first_row + acc_row(half));
      if (!at.exists()) continue;
      const auto row = [&](const View& tensor) { return tensor.row(at.outer, at.inner, at.head).data; };
      store_acc<T>(row(ByKeys ? problem_.dk : problem_.dq), problem_.q.length, scaled, half,
                   one * problem_.scoring.scale);
      if (ByKeys) store_acc<T>(row(problem_.dv), problem_.q.length, dv, half, one * unlift);
    }
  }

 private:
  [[nodiscard]] QC_DEVICE TokenRun kept() const { return ByKeys ? sequence_.keys : sequence_.queries; }
  [[nodiscard]] QC_DEVICE TokenRun streamed() const { return ByKeys ? sequence_.queries : sequence_.keys; }
  [[nodiscard]] QC_DEVICE int heads() const { return ByKeys ? problem_.group : 1; }

  // Tiles of keys are few and uneven, so the first tiles of all heads come before any second one.
  [[nodiscard]] QC_DEVICE int part_number() const {
    if (!ByKeys || problem_.is_ragged()) return blockIdx.x;
    const int all_heads = problem_.keys.count * problem_.kv_heads;
    return blockIdx.x % all_heads * (gridDim.x / all_heads) + blockIdx.x / all_heads;
  }

  [[nodiscard]] QC_DEVICE KeyRange visible_queries() const {
    const int aligned = first_ - AttentionProblem::position(sequence_, 0);  // the query at the first key
    const int begin = problem_.scoring.causal ? larger(aligned, 0) : 0;
    const int reach = problem_.scoring.window > 0 ? aligned + count - 1 + problem_.scoring.window : INT32_MAX;
    return {begin, larger(begin, smaller(reach, sequence_.queries.count))};
  }

  template <int Count>
  QC_DEVICE void bend(float (&scores)[Count], float (&gradients)[Count]) const {
    const float inverse = 1 / problem_.scoring.softcap;
    QC_UNROLL
    for (int e = 0; e < Count; ++e) {
      const float bent = quick_tanh(scores[e] * inverse);
      scores[e] = problem_.scoring.softcap * bent;
      gradients[e] *= fmaf(-bent, bent, 1);
    }
  }

  const GradientProblem& problem_;
  Sequence sequence_;
  int head_;
  int first_ = 0;
  KeyRange range_{};
};

}  // namespace qc::attention
