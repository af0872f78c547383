// Finds the row of a Lattice that is nearest to some weights, exactly.
//
// The distance is that of the first halves plus that of the second halves, and each half has few possible
// values. Rows are filed by their first half, and most files are too far away to be opened.
#pragma once

#include <quixicore/sdk/encode/rounding.hpp>

namespace qc::sdk {

// Returns the signs of 8 targets, and leaves their magnitudes. With seven stored signs the minus signs must
// be even in number, so the cheapest may come out wrong.
template <int StoredBits>
QC_HD uint32_t remove_signs(float* targets, const float* weights) {
  uint32_t bits = 0;
  int cheapest = 0;
  for (int i = 0; i < 8; ++i) {
    bits |= (targets[i] < 0 ? 1U : 0U) << i;
    targets[i] = fabsf(targets[i]);
    if (weights[i] * targets[i] < weights[cheapest] * targets[cheapest]) cheapest = i;
  }
  if (StoredBits == 7 && detail::eight_signs<7>(bits & 0x7F) != bits) {
    bits ^= 1U << cheapest;
    targets[cheapest] = -targets[cheapest];
  }
  return bits;
}

template <class Element>
class LatticeSearch {
  using Rows = typename Element::Rows;
  static constexpr int levels = Element::Levels::count;
  static constexpr int half_width = Element::width / 2;
  static constexpr int pairs = levels * levels;
  static constexpr int halves = half_width == 2 ? pairs : pairs * pairs;
  static constexpr uint32_t row_mask = Rows::count - 1;

  static constexpr int half_number(uint32_t digits) {
    int number = 0;
    for (int i = 0; i < half_width; ++i)
      number = number * levels + static_cast<int>(bit_field(digits, 4 * i, 3));
    return number;
  }

  // Where each file starts.
  static constexpr auto starts = [] {
    Array<uint16_t, halves + 1> table{};
    for (const uint32_t digits : Rows::array.entries) ++table.entries[half_number(digits) + 1];
    for (int i = 0; i < halves; ++i) table.entries[i + 1] += table.entries[i];
    return table;
  }();

  // Each has its row's second half above the row's number.
  static constexpr auto members = [] {
    Array<uint32_t, Rows::count> table{};
    auto next = starts;
    for (uint32_t row = 0; row < Rows::count; ++row) {
      const uint32_t digits = Rows::array.entries[row];
      table.entries[next.entries[half_number(digits)]++] = half_number(digits >> 4 * half_width) << 16 | row;
    }
    return table;
  }();

  struct HalfCosts {
    float of[halves];
    float least = 0;
    int nearest = 0;

    QC_HD HalfCosts(const float* target, const float* weights) {
      float own[half_width][levels];
      for (int i = 0; i < half_width; ++i) {
        int best = 0;
        for (int level = 0; level < levels; ++level) {
          const float miss = target[i] - Element::Levels::at(level);
          own[i][level] = weights[i] * miss * miss;
          best += level > 0 && own[i][level] < own[i][level - 1] ? 1 : 0;
        }
        least += own[i][best];
        nearest = nearest * levels + best;
      }
      if constexpr (half_width == 2) {
        add_all<levels>(own[0], own[1], of);
      } else {
        float quarters[2][pairs];
        for (int i = 0; i < 2; ++i) add_all<levels>(own[2 * i], own[2 * i + 1], quarters[i]);
        add_all<pairs>(quarters[0], quarters[1], of);
      }
    }

    template <int Count>
    QC_HD static void add_all(const float* first, const float* second, float* sums) {
      QC_ROLLED
      for (int i = 0; i < Count; ++i) {
        for (int j = 0; j < Count; ++j) sums[i * Count + j] = first[i] + second[j];
      }
    }
  };

 public:
  // By the squared distance, weighted. The levels must ascend.
  QC_HD_CALLED static uint32_t nearest(const float* target, const float* weights) {
    const HalfCosts first(target, weights);
    const HalfCosts second(target + half_width, weights + half_width);
    // A distance's lowest bits give way to its row, so one integer comparison keeps both.
    uint32_t best = float_bits(INFINITY);
    const auto open = [&](int file) {
      QC_ROLLED
      for (uint32_t i = Constant<starts>::at(file); i < Constant<starts>::at(file + 1); ++i) {
        const uint32_t member = Constant<members>::at(i);
        best = smaller(
            best, (float_bits(first.of[file] + second.of[member >> 16]) & ~row_mask) | (member & row_mask));
      }
    };
    open(first.nearest);
    if ((best & ~row_mask) <= float_bits(first.least + second.least)) return best & row_mask;
    QC_ROLLED
    for (int file = 0; file < halves; ++file) {
      if (float_bits(first.of[file] + second.least) < best && file != first.nearest) open(file);
    }
    return best & row_mask;
  }
};

}  // namespace qc::sdk
