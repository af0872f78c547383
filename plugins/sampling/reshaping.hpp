// The transforms that depend on a whole row's distribution. A task is a row.
#pragma once

#include "filters.hpp"

namespace qc::sampling {

struct RowTransform : RowJob {
  View given, out;

  RowTransform(Arguments& in, const char* name) : RowJob(in), given(in.view(name)), out(in.view("out")) {}

  // Only after a reduction, since it may be in place.
  template <class ThreadGroup, class Change>
  QC_HD void write(const ThreadGroup& cg, int64_t row, bool is_valid, Change change) const {
    cg.read(given.row(row), cg.rank, ThreadGroup::size, vocabulary,
            [&](float value, int index) { out.row(row).put(index, is_valid ? change(value) : NAN); });
  }
};

struct Truncate : RowTransform {
  enum class Mode { top_n_sigma, top_a, epsilon, eta, xtc };

  Mode mode = Mode::top_n_sigma;
  PerRow<float> value;
  View apply;

  explicit Truncate(Arguments& in) : RowTransform(in, "logits"), value(in, "value"), apply(in.view("apply")) {
    const std::string_view name = in.word("mode");
    if (name == "top_a" || name == "epsilon") mode = name == "top_a" ? Mode::top_a : Mode::epsilon;
    if (name == "eta" || name == "xtc") mode = name == "eta" ? Mode::eta : Mode::xtc;
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t row, Shared& memory) const {
    const auto all = as_stored(cg, memory, given.row(row));
    const uint64_t best = best_key(all);
    float low = -INFINITY, high = INFINITY;  // of the logits that stay
    const bool is_valid = value.check(faults, row, 0);
    if (is_valid && value[row] > 0 && best != 0) {
      const float edge = edge_of(all, value_of_key(best), value[row]);
      if (mode != Mode::xtc) {
        low = smaller(edge, value_of_key(best));
      } else if (!apply.present() || apply.at<uint8_t>(row) != 0) {
        const uint64_t least =
            best_key(all, [&](float logit, int) { return logit >= edge ? -logit : -INFINITY; });
        if (least != 0) high = -value_of_key(least);
      }
    }
    write(cg, row, is_valid, [&](float logit) { return logit < low || logit > high ? -INFINITY : logit; });
  }

 private:
  // The logit that the mode's threshold stands for.
  template <class Row>
  [[nodiscard]] QC_HD float edge_of(const Row& all, float largest, float amount) const {
    if (mode == Mode::top_n_sigma) {
      const float count = sum_over(all, [](float, int) { return 1.0F; });
      const float mean = largest + sum_over(all, [&](float logit, int) { return logit - largest; }) / count;
      const float squares = sum_over(all, [&](float logit, int) { return (logit - mean) * (logit - mean); });
      return count > 1 ? largest - amount * sqrtf(squares / (count - 1)) : largest;
    }
    const float total = sum_over(all, [&](float logit, int) { return expf(logit - largest); });
    float log_p = logf(amount);
    if (mode == Mode::top_a) log_p -= 2 * logf(total);
    if (mode == Mode::eta) {
      const float moment = sum_over(
          all, [&](float logit, int) { return expf(logit - largest) * fmaxf(logit - largest, -200); });
      log_p = smaller(log_p, log_p / 2 - (logf(total) - moment / total));
    }
    return largest + logf(total) + log_p;
  }
};

struct Quadratic : RowTransform {
  PerRow<float> factor, curve;

  explicit Quadratic(Arguments& in) : RowTransform(in, "logits"), factor(in, "factor"), curve(in, "curve") {}

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t row, Shared& memory) const {
    const float largest = value_of_key(best_key(as_stored(cg, memory, given.row(row))));
    const float square = factor[row] * (3 - curve[row]) / 2;
    const float cube = factor[row] * (curve[row] - 1) / 2;
    write(cg, row, factor.check(faults, row) && curve.check(faults, row),
          [&, off = factor[row] == 0](float logit) {
            const float below = logit - largest;
            return off || !is_finite(logit) ? logit : largest + below * below * (cube * below - square);
          });
  }
};

struct Skew : RowTransform {
  PerRow<float> skew;

  explicit Skew(Arguments& in) : RowTransform(in, "probs"), skew(in, "skew") {}

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t row, Shared& /*memory*/) const {
    using Sum = typename ThreadGroup::Sum;
    const bool is_valid = skew.check(faults, row);
    const float power = expf(skew[row]);
    const Run run = cg.own_run(vocabulary);
    Sum own = 0, total = 0;
    cg.read(given.row(row), run.first, 1, run.end, [&](float p, int) { own += p; });
    const Sum before = cg.sum_before(own, total);
    own = 0;
    cg.read(given.row(row), run.first, 1, run.end, [&](float p, int index) {
      const auto earlier = static_cast<float>(before + own);
      own += p;
      // The difference of the two powers, in a form that does not cancel.
      out.row(row).put(
          index, p == 0 && is_valid ? 0 : -powf(earlier + p, power) * expm1f(-power * log1pf(p / earlier)));
    });
  }
};

}  // namespace qc::sampling
