// argmax, sample_categorical, and the same filters on probabilities. A task is a row.
#pragma once

#include "rejection.hpp"
#include "segments.hpp"

namespace qc::sampling {

struct Argmax : RowJob {
  SegmentMaxima measured;
  View token;

  explicit Argmax(Arguments& in) : RowJob(in), measured(in), token(in.view("token")) {}

  template <class ThreadGroup>
  QC_HD auto scaled(const ThreadGroup& cg, int64_t row, Shared& memory, float gain) const {
    return whole_row(
        cg, memory, measured.logits.row(row), vocabulary, [gain](float value, int) { return value * gain; },
        measured.of_row(row));
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t row, Shared& memory) const {
    const uint64_t best = best_key(scaled(cg, row, memory, 1));
    if (cg.leads()) token.at<int32_t>(row) = index_of_key(best);
  }
};

struct SampleCategorical : Argmax {
  PerRow<float> temperature, top_p, min_p, typical_p;
  PerRow<int32_t> top_k;
  Noise noise;

  explicit SampleCategorical(Arguments& in)
      : Argmax(in),
        temperature(in, "temperature"),
        top_p(in, "top_p"),
        min_p(in, "min_p"),
        typical_p(in, "typical_p"),
        top_k(in, "top_k"),
        noise(in) {}

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t row, Shared& memory) const {
    const Filters filters{top_p[row], min_p[row], typical_p[row]};
    const int best = top_k[row];
    int drawn = -1;
    if (temperature.check(faults, row, 0) && top_p.check(faults, row, 0, 1) &&
        min_p.check(faults, row, 0, 1) && typical_p.check(faults, row, 0, 1) && top_k.check(faults, row, 0)) {
      const float gain = 1 / temperature[row];
      if (!is_finite(gain)) return Argmax::run(cg, row, memory);
      const auto all = scaled(cg, row, memory, gain);
      if (best > 0 && best <= most_listed) {
        drawn = filters.draw(shortlist(all, best), {}, noise.of_row(row));
      } else {
        const Survivors left{best > 0 && best < vocabulary ? least_key_of_best(all, best) : 0};
        drawn = filters.typical_p < 1 ? filters.draw(all, left, noise.of_row(row))
                                      : draw_by_rejection(all, filters, left, noise.of_row(row));
      }
    }
    if (cg.leads()) token.at<int32_t>(row) = drawn;
  }
};

template <bool ByMass>
struct Renormalise : RowJob {
  View probs, out;
  PerRow<std::conditional_t<ByMass, float, int32_t>> limit;

  explicit Renormalise(Arguments& in)
      : RowJob(in), probs(in.view("probs")), out(in.view("out")), limit(in, ByMass ? "top_p" : "top_k") {}

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t row, Shared& memory) const {
    const auto all =
        whole_row(cg, memory, probs.row(row), vocabulary, [](float p, int) { return p > 0 ? p : -INFINITY; });
    Survivors left;
    bool is_valid = limit.check(faults, row, 0, ByMass ? 1 : INFINITY);
    if constexpr (ByMass) {
      if (is_valid) keep_top_p(all, left, limit[row], [](float p) { return p; });
    } else if (limit[row] > most_listed) {
      left.least_key = least_key_of_best(all, limit[row]);
    } else if (limit[row] > 0) {
      const int listed = shortlist(all, limit[row]).length;
      if (listed > 0) left.least_key = memory.sorted[listed - 1];
    }
    const float total = sum_over(all, [&](float p, int index) { return left.has(p, index) ? p : 0; });
    is_valid &= faults.check(total > 0 || vocabulary == 0, QC_FAULT_VALUE, "the sum of probs", row, total);
    cg.read(probs.row(row), cg.rank, ThreadGroup::size, vocabulary, [&](float p, int index) {
      const float kept = p > 0 && left.has(p, index) ? p / total : 0;
      out.row(row).put(index, is_valid ? kept : NAN);
    });
  }
};

}  // namespace qc::sampling
