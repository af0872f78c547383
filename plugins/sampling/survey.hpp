// A draw from a long row with no top-k, for which the row's own block reads only a few segments.
//
// The many blocks that find the segments' maxima also survey the row. Each segment gets a promise, which none
// of its values passes with its noise added. Each piece gets its mass and a histogram of that. The histograms
// place the edge of the nucleus within a bin.
#pragma once

#include "filters.hpp"
#include "segments.hpp"

namespace qc::sampling {

struct PieceSurvey {
  static constexpr int bins = 64;  // from the top downwards
  static constexpr float bin_width = 0.25F;

  float largest;
  float mass;  // where a value at the top has 1
  // A value at the top of its bin counts 2^31 / V. Integers make the order of the atomics irrelevant.
  uint32_t histogram[bins];

  // Tops lie on one grid, so that all pieces' bins line up.
  QC_HD static float top_of(float largest) {
    return fabsf(largest) < 0x1p22F ? ceilf(largest / bin_width) * bin_width : largest;
  }
};

struct SurveyedRow {
  static constexpr int undecided = -2;
  static constexpr int bins = PieceSurvey::bins;
  static constexpr float bin_width = PieceSurvey::bin_width;
  static constexpr float slack = 0x1p-10F;  // for rounding

  const SegmentMaxima& measured;
  int row;
  float* promises;
  float unit;  // of the histograms
  float gain;
  Filters filters;
  RowNoise noise;

  // `seen` is what SegmentMaxima::measure gave.
  template <class ThreadGroup>
  QC_HD void survey(const ThreadGroup& cg, const SegmentMaxima::Piece& piece, float seen, uint32_t* histogram,
                    PieceSurvey& result) const {
    cg.for_each(bins, [&](int bin) { histogram[bin] = 0; });
    const float largest = usable(value_of_order(largest_over(cg, order_of(seen))) * gain);
    const float top = PieceSurvey::top_of(largest);
    const Vector logits = measured.logits.row(row);
    const int length = measured.of_row(row).length;
    typename ThreadGroup::Sum mass = 0;
    cg.for_each_warp(piece.count, [&](const auto& warp, int i) {
      const int first = (piece.first + i) * length;
      float promise = -INFINITY;
      warp.for_each(smaller(length, measured.vocabulary - first), [&](int at) {
        const float depth = top - usable(logits.get(first + at) * gain);
        if (!(depth < INFINITY)) return;
        mass += exponential(-depth);
        promise = fmaxf(promise, most_noise(first + at) - depth);
        if (filters.top_p >= 1 || depth >= bins * bin_width) return;
        const int bin = static_cast<int>(depth / bin_width);
        cg.add_to(histogram[bin], static_cast<uint32_t>(exponential(bin * bin_width - depth) * unit));
      });
      promise = value_of_order(largest_over(warp, order_of(promise)));
      if (warp.leads()) promises[piece.first + i] = top + (promise + slack + fabsf(top) * 0x1p-22F);
    });
    mass = sum_in_group(cg, mass);
    cg.for_each(bins, [&](int bin) { result.histogram[bin] = histogram[bin]; });
    if (!cg.leads()) return;
    result.largest = largest;
    result.mass = static_cast<float>(mass);
  }

  // What draw_by_rejection gives. It is undecided where the order of a sum could change that.
  template <class Row>
  QC_HD int draw(const Row& values, const PieceSurvey* pieces) const {
    const Totals all = totals(values.cg, pieces);
    if (all.largest == -INFINITY) return -1;
    const Edge edge = filters.top_p < 1 ? edge_of_nucleus(values.cg, values.memory, pieces, all) : Edge{};
    float lowest = fmaxf(edge.low, all.largest + logf(filters.min_p));
    QC_ROLLED
    while (true) {
      const int winner = winner_from(values, lowest, all);
      if (filters.top_p >= 1) return winner;
      const float own = values.at(winner);
      if (own > edge.high || own == all.largest) return winner;
      const float excess = share_above(values, own, all) - filters.top_p;
      if (excess < 0x1p-15F) return excess < -0x1p-15F ? winner : undecided;
      lowest = value_of_order(order_of(own) + 1);
    }
  }

 private:
  struct Totals {
    float largest, top, mass;
  };

  // Values below `low` lie outside the nucleus, and those above `high` inside.
  struct Edge {
    float low = -INFINITY, high = -INFINITY;
  };

  // The noise is -ln(-ln(u)), which is at most -ln(1 - u), and that at most what the exponent and the
  // mantissa of 1 - u give without a logarithm.
  [[nodiscard]] QC_HD float most_noise(int index) const {
    return static_cast<float>(float_bits(1) - float_bits(1 - noise.uniform(index))) * (0.6931472F * 0x1p-23F);
  }

  template <class ThreadGroup>
  QC_HD Totals totals(const ThreadGroup& cg, const PieceSurvey* pieces) const {
    uint32_t order = 0;
    cg.for_each(measured.pieces, [&](int i) { order = larger(order, order_of(pieces[i].largest)); });
    const float largest = value_of_order(largest_over(cg, order)), top = PieceSurvey::top_of(largest);
    typename ThreadGroup::Sum mass = 0;
    cg.for_each(measured.pieces, [&](int i) {
      mass += pieces[i].mass * exponential(PieceSurvey::top_of(pieces[i].largest) - top);
    });
    return {largest, top, static_cast<float>(sum_in_group(cg, mass))};
  }

  template <class ThreadGroup>
  QC_HD Edge edge_of_nucleus(const ThreadGroup& cg, SelectionMemory& memory, const PieceSurvey* pieces,
                             const Totals& all) const {
    constexpr int at_once = 8, lanes = bins / at_once;
    cg.for_each(bins, [&](int bin) { memory.totals[bin] = 0; });
    cg.sync();
    cg.for_each(measured.pieces * lanes, [&](int i) {
      const PieceSurvey& piece = pieces[i / lanes];
      uint32_t counts[at_once];
      QC_UNROLL
      for (int k = 0; k < at_once; ++k) counts[k] = piece.histogram[i % lanes + k * lanes];
      const float depth = all.top - PieceSurvey::top_of(piece.largest);
      const int first = static_cast<int>(fminf(depth / bin_width, bins)) + i % lanes;
      QC_UNROLL
      for (int k = 0; k < at_once; ++k) {
        if (first + k * lanes < bins) cg.add_to(memory.totals[first + k * lanes], counts[k]);
      }
    });
    cg.sync();
    const auto mass_of = [&](int bin) { return memory.totals[bin] * exponential(-bin * bin_width); };
    const Run own = cg.own_run(bins);
    float reached = 0, whole = 0;
    for (int bin = own.first; bin < own.end; ++bin) reached += mass_of(bin);
    reached = cg.sum_before(reached, whole);
    // Each value's count was rounded down.
    const float least = ((filters.top_p - slack) * unit - 2) * all.mass;
    const float most = (filters.top_p + slack) * unit * all.mass;
    uint32_t short_of = 0;  // the bins that fall short of each, in a half of the word
    for (int bin = own.first; bin < own.end; ++bin) {
      reached += mass_of(bin);
      short_of += (reached < least ? 1 : 0) + (reached < most ? 1 << 16 : 0);
    }
    short_of = sum_in_group(cg, short_of);
    const auto inside = static_cast<float>(short_of & 0xFFFF), open = static_cast<float>(short_of >> 16);
    return {open < bins ? all.top - ((open + 1) * bin_width + slack) : -INFINITY,
            all.top - (inside * bin_width - slack)};
  }

  [[nodiscard]] QC_HD bool reaches(int segment, float value) const {
    return usable(measured.of_row(row).maxima[segment] * gain) >= value;
  }

  // Among the values from `lowest`. About 16 segments pass the first bar. If the leader among those does not,
  // its score is the second.
  template <class Row>
  QC_HD int winner_from(const Row& values, float lowest, const Totals& all) const {
    uint64_t leader = 0;
    QC_ROLLED
    for (float bar = all.top + logf(all.mass / 16);;) {
      values.each_of([&](int segment) { return reaches(segment, lowest) & (promises[segment] >= bar); },
                     [&](float value, int index) {
                       if (value >= lowest) leader = larger(leader, key_of(value + noise(index), index));
                     });
      leader = largest_over(values.cg, leader);
      const float score = leader == 0 ? -INFINITY : value_of_key(leader);
      if (score >= bar) return index_of_key(leader);
      bar = score;
    }
  }

  // In integers, since the segments come in any order.
  template <class Row>
  QC_HD float share_above(const Row& values, float own, const Totals& all) const {
    const float to_share = 0x1p62F / all.mass;
    uint64_t share = 0;
    values.each_of([&](int segment) { return reaches(segment, own); },
                   [&](float value, int) {
                     if (value > own) share += static_cast<uint64_t>(exponential(value - all.top) * to_share);
                   });
    return static_cast<float>(sum_in_group(values.cg, share)) * 0x1p-62F;
  }
};

}  // namespace qc::sampling
