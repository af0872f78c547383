// A draw from a whole row under top-p and min-p, without finding the nucleus. The token that wins among all
// is the draw if it lies in the nucleus. If not, neither does any below it, and those above it compete again.
#pragma once

#include "filters.hpp"

namespace qc::sampling {

template <class Row>
struct Contest {
  const Row& row;
  Survivors left;
  RowNoise noise;
  uint64_t best;  // the key of the largest value

  struct Outcome {
    int winner;
    float total_mass;
  };

  [[nodiscard]] QC_HD float mass(float value) const { return exponential(value - value_of_key(best)); }

  // Among the values from `lowest`. Few can win, and the others are turned away before their logarithms.
  [[nodiscard]] QC_HD Outcome hold(float lowest) const {
    uint64_t leader = key_of(value_of_key(best) + noise(index_of_key(best)), index_of_key(best));
    float reach = reach_of(leader);
    const float total = sum_over(row, [&](float value, int index) {
      if (!left.has(value, index)) return 0.0F;
      const float own = mass(value);
      if (value >= lowest && !(own * reach < 1 - noise.uniform(index))) {
        leader = larger(leader, key_of(value + noise(index), index));
        reach = reach_of(leader);
      }
      return own;
    });
    return {index_of_key(largest_over(row.cg, leader)), total};
  }

 private:
  // To pass a score takes exp(value - score) >= -ln(u), which is at least 1 - u. The margin covers rounding.
  [[nodiscard]] QC_HD float reach_of(uint64_t leader) const {
    const float score = value_of_key(leader);
    return exponential(value_of_key(best) - score + (0x1p-10F + fabsf(score) * 0x1p-22F));
  }
};

// What Filters::draw gives when there is no typical_p. It usually reads the row three times.
template <class Row>
QC_HD int draw_by_rejection(const Row& row, const Filters& filters, const Survivors& left, RowNoise noise) {
  const Contest<Row> contest{row, left, noise, best_key(row)};
  if (contest.best == 0) return -1;
  float lowest = value_of_key(contest.best) + logf(filters.min_p);
  QC_ROLLED
  while (true) {
    const auto [winner, total_mass] = contest.hold(lowest);
    const float own = row.at(winner);
    if (filters.top_p >= 1 || own == value_of_key(contest.best)) return winner;
    const float above =
        sum_over(row, [&](float value, int) { return value > own ? contest.mass(value) : 0; });
    if (above < filters.top_p * total_mass) return winner;
    lowest = value_of_order(order_of(own) + 1);
  }
}

}  // namespace qc::sampling
