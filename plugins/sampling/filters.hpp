// The filters of a draw. Each sees the softmax of what the earlier ones have left.
#pragma once

#include <quixicore/sdk/random.hpp>

#include "selection.hpp"

namespace qc::sampling {

// Of the jobs that give a thread group each row of a matrix.
struct RowJob {
  static constexpr int threads = 1024;
  using Shared = SelectionMemory;

  int64_t rows;
  int32_t vocabulary;
  Faults faults;

  explicit RowJob(Arguments& in) : rows(in.integer("R")), vocabulary(in.extent("V")), faults(in.faults()) {}

  [[nodiscard]] int64_t count() const { return rows; }

  template <class ThreadGroup>
  QC_HD auto as_stored(const ThreadGroup& cg, Shared& memory, Vector data) const {
    return whole_row(cg, memory, data, vocabulary, [](float value, int) { return value; });
  }
};

// A function of the token.
struct RowNoise {
  uint32_t seed, counter;

  QC_HD float operator()(int token) const {
    return random_gumbel(seed, counter, static_cast<uint32_t>(token));
  }
  [[nodiscard]] QC_HD float uniform(int token) const {
    return random_uniform(seed, counter, static_cast<uint32_t>(token));
  }
};

// The noise of token draws.
struct Noise {
  PerRow<uint32_t> seed;
  View offset;

  explicit Noise(Arguments& in) : seed(in, "seed"), offset(in.view("offset")) {}

  [[nodiscard]] QC_HD RowNoise of_row(int64_t row) const {
    const auto place = static_cast<uint32_t>(seed.each.present() ? 0 : row);
    return {seed[row], offset.present() ? offset.at<uint32_t>(row) : place};
  }
};

struct Survivors {
  uint64_t least_key = 0;
  float centre = 0;
  float reach = INFINITY;

  [[nodiscard]] QC_HD float distance(float value) const { return fabsf(value - centre); }
  [[nodiscard]] QC_HD bool has(float value, int index) const {
    const float edge = value_of_key(least_key);  // NaN for the key 0
    return !(value < edge) && (value != edge || index <= last_tied()) && distance(value) <= reach;
  }

  [[nodiscard]] QC_HD int last_tied() const {
    return static_cast<int>(smaller<uint32_t>(~static_cast<uint32_t>(least_key), INT32_MAX));
  }
};

// The edge at which the survivors that rank highest reach a share of their mass.
template <class Items, class Rank, class Mass>
QC_HD uint32_t cut_by_mass(const Items& items, const Survivors& left, float share, Rank rank, Mass mass) {
  const auto own = [&](float value, int index) { return left.has(value, index) ? mass(value) : 0; };
  const float to_integers = 0x1p31F / sum_over(items, own);
  return items.cut(
      [&](float value, int) { return rank(value); },
      [&](float value, int index) { return static_cast<uint32_t>(rintf(own(value, index) * to_integers)); },
      [&](uint32_t all) { return larger(static_cast<uint32_t>(ceil(double{share} * all)), 1U); });
}

template <class Items, class Mass>
QC_HD void keep_top_p(const Items& items, Survivors& left, float top_p, Mass mass) {
  if (top_p >= 1) return;
  const uint32_t edge = cut_by_mass(
      items, left, top_p, [](float value) { return order_of(value); }, mass);
  left.least_key = larger(left.least_key, uint64_t{edge} << 32);
}

struct Filters {
  float top_p = 1, min_p = 0, typical_p = 1;

  template <class Items>
  QC_HD void apply(const Items& items, Survivors& left) const {
    if (top_p >= 1 && min_p <= 0 && typical_p >= 1) return;
    const uint64_t best = best_key(items);
    if (best == 0) return;
    const float largest = value_of_key(best);
    const auto mass = [&](float value) { return exponential(value - largest); };
    keep_top_p(items, left, top_p, mass);
    if (min_p > 0) left.least_key = larger(left.least_key, uint64_t{order_of(largest + logf(min_p))} << 32);
    if (typical_p >= 1) return;
    // -ln p - H is how far a logit lies below the mean of the logits.
    const auto own = [&](float value, int index) { return left.has(value, index) ? mass(value) : 0; };
    const float moment = sum_over(items, [&](float value, int index) {
      return own(value, index) > 0 ? own(value, index) * (value - largest) : 0;
    });
    left.centre = largest + moment / sum_over(items, own);
    const auto nearness = [&](float value) { return order_of(-left.distance(value)); };
    left.reach = -value_of_order(cut_by_mass(items, left, typical_p, nearness, mass));
  }

  // The index of the survivor that wins with noise(index) added, or -1.
  template <class Items, class Gumbel>
  QC_HD int draw(const Items& items, Survivors left, Gumbel noise) const {
    apply(items, left);
    uint64_t best = 0;
    items.each([&](float value, int index) {
      if (!left.has(value, index)) return;
      best = larger(best, key_of(value + noise(index), index));
    });
    return index_of_key(largest_over(items.cg, best));
  }
};

}  // namespace qc::sampling
