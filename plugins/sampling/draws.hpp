// argmax, sample_categorical, and the same filters on probabilities. A task is a row.
#pragma once

#include "rejection.hpp"
#include "survey.hpp"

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

// What both jobs of a draw know.
struct DrawSettings {
  PerRow<float> temperature, top_p, min_p, typical_p;
  PerRow<int32_t> top_k;
  Noise noise;
  float* promises;
  PieceSurvey* pieces;
  float unit;

  explicit DrawSettings(Arguments& in)
      : temperature(in, "temperature"),
        top_p(in, "top_p"),
        min_p(in, "min_p"),
        typical_p(in, "typical_p"),
        top_k(in, "top_k"),
        noise(in),
        promises(in.workspace<float>(int64_t{SegmentMaxima::most_rows} * Segments::count)),
        pieces(in.workspace<PieceSurvey>(SegmentMaxima::most_tasks)),
        unit(0x1p31F / static_cast<float>(larger(in.extent("V"), 1))) {}

  [[nodiscard]] QC_HD Filters filters(int64_t row) const { return {top_p[row], min_p[row], typical_p[row]}; }

  [[nodiscard]] QC_HD bool check(const Faults& faults, int64_t row) const {
    return temperature.check(faults, row, 0) && top_p.check(faults, row, 0, 1) &&
           min_p.check(faults, row, 0, 1) && typical_p.check(faults, row, 0, 1) &&
           top_k.check(faults, row, 0);
  }

  // Without top_p, a row's own block has one pass to make, and many rows keep the GPU as busy as a survey
  // would.
  [[nodiscard]] QC_HD bool is_surveyed(const SegmentMaxima& measured, int64_t row, int best) const {
    if (measured.rows == 0 || (best != 0 && best < measured.vocabulary)) return false;
    return temperature[row] > 0x1p-100F && temperature[row] < 0x1p100F && typical_p[row] >= 1 &&
           (top_p[row] < 1 || measured.rows <= 64);
  }

  [[nodiscard]] QC_HD SurveyedRow surveyed(const SegmentMaxima& measured, int row) const {
    return {measured,         row, promises + row * Segments::count, unit, 1 / temperature[row], filters(row),
            noise.of_row(row)};
  }
};

struct SurveyRows : SegmentMaxima {
  static constexpr bool fills_multiprocessor = true;  // as SegmentMaxima does unasked

  struct Shared {
    uint32_t histogram[PieceSurvey::bins];
  };

  DrawSettings settings;

  explicit SurveyRows(Arguments& in) : SegmentMaxima(in), settings(in) {}

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& memory) const {
    const Piece own = piece(static_cast<int>(task));
    const int best = settings.top_k[own.row];  // It arrives with the logits.
    const float seen = measure(cg, own);
    if (settings.is_surveyed(*this, own.row, best))
      settings.surveyed(*this, own.row).survey(cg, own, seen, memory.histogram, settings.pieces[task]);
  }
};

struct SampleCategorical : Argmax {
  DrawSettings settings;

  explicit SampleCategorical(Arguments& in) : Argmax(in), settings(in) {}

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t row, Shared& memory) const {
    int drawn = -1;
    if (settings.check(faults, row)) {
      const float gain = 1 / settings.temperature[row];
      if (!is_finite(gain)) return Argmax::run(cg, row, memory);
      drawn = draw(scaled(cg, row, memory, gain), row);
    }
    if (cg.leads()) token.at<int32_t>(row) = drawn;
  }

  template <class Row>
  [[nodiscard]] QC_HD int draw(const Row& all, int64_t row) const {
    const Filters filters = settings.filters(row);
    const RowNoise noise = settings.noise.of_row(row);
    const int best = settings.top_k[row];
    if (best > 0 && best <= most_listed) return filters.draw(shortlist(all, best), {}, noise);
    if (settings.is_surveyed(measured, row, best)) {
      const int drawn = settings.surveyed(measured, static_cast<int>(row))
                            .draw(all, settings.pieces + row * measured.pieces);
      if (drawn != SurveyedRow::undecided) return drawn;
    }
    const Survivors left{best > 0 && best < vocabulary ? least_key_of_best(all, best) : 0};
    return filters.typical_p < 1 ? filters.draw(all, left, noise)
                                 : draw_by_rejection(all, filters, left, noise);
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
