// Finding the best of a row's values, and the edge of a filter, without sorting the row.
#pragma once

#include <kernels/blockwise/job.hpp>

namespace qc::sampling {
using namespace kernels;

inline constexpr int longest_list = 1024;
inline constexpr int most_listed = longest_list / 2;  // that can be asked for

// NaN is masked, and nothing overflows.
QC_HD float usable(float value) {
  constexpr float most = 0x1.FFFFFEp127F;
#ifndef __CUDA_ARCH__
  if (fabsf(value) <= most) return value;  // fminf and fmaxf are calls here.
#endif
  return fminf(fmaxf(value, -INFINITY), most);
}

struct SelectionMemory {
  static constexpr int bins = 256;
  static constexpr int copies = 16;  // of each bin, so that a warp's atomics seldom meet

  uint64_t sorted[longest_list];
  uint64_t gathered[longest_list];
  uint32_t words[bins * copies];
  uint32_t totals[bins];
  uint32_t found, passed;
};

// Equal runs of a row, and the largest stored value of each.
struct Segments {
  static constexpr int count = longest_list;

  const float* maxima = nullptr;  // null if they are not known
  int length = 0;
};

// A row in memory. value(stored, index) is what counts. With segments, it must keep the stored values' order.
template <class ThreadGroup, class Value>
struct WholeRow {
  const ThreadGroup& cg;
  SelectionMemory& memory;
  Vector data;
  int length;
  Value value;
  Segments segments;

  [[nodiscard]] QC_HD float at(int index) const { return usable(value(data.get(index), index)); }

  // Leaves out what is masked.
  template <class Visit>
  QC_HD void each(Visit visit, int first, int step, int end) const {
    cg.read(data, first, step, end, [&](float stored, int index) {
      const float own = usable(value(stored, index));
      if (own > -INFINITY) visit(own, index);
    });
  }

  template <class Visit>
  QC_HD void each(Visit visit) const {
    each(visit, cg.rank, ThreadGroup::size, length);
  }

  // Of one of Segments::count parts of the row.
  [[nodiscard]] QC_HD float largest_of_part(int part) const {
    if (segments.maxima != nullptr) return usable(value(usable(segments.maxima[part]), 0));
    float largest = -INFINITY;
    each([&](float own, int) { largest = fmaxf(largest, own); }, part, Segments::count, length);
    return largest;
  }

  // It may leave out values below `lowest`.
  template <class Visit>
  QC_HD void each_from(float lowest, Visit visit) const {
    if (segments.maxima == nullptr) return each(visit);
    each_of([&](int part) { return largest_of_part(part) >= lowest; }, visit);
  }

  // The values of the segments that are wanted, in any order.
  template <class Wanted, class Visit>
  QC_HD void each_of(Wanted is_wanted, Visit visit) const {
    cg.sync();
    if (cg.leads()) memory.passed = 0;
    cg.sync();
    cg.for_each(Segments::count, [&](int part) {
      if (is_wanted(part)) memory.words[cg.add_to(memory.passed, 1)] = part;
    });
    cg.sync();
    cg.for_each_warp(static_cast<int>(memory.passed), [&](const auto& warp, int i) {
      const int first = static_cast<int>(memory.words[i]) * segments.length;
      each(visit, first + warp.rank, warp.size, smaller(first + segments.length, length));
    });
  }

  // The largest t for which the weights of the values with rank(value, index) >= t reach target(all weights),
  // or 0. Integer weights make the order of the atomics irrelevant.
  template <class Rank, class Weight, class Target>
  QC_HD uint32_t cut(Rank rank, Weight weight, Target target) const {
    using Memory = SelectionMemory;
    uint32_t prefix = 0, wanted = 0;
    QC_ROLLED
    for (int shift = 24; shift >= 0; shift -= 8) {
      cg.sync();
      cg.for_each(Memory::bins * Memory::copies, [&](int i) { memory.words[i] = 0; });
      if (cg.leads()) memory.found = Memory::bins;
      cg.sync();
      each([&](float own, int index) {
        const uint32_t bin = (rank(own, index) ^ prefix) >> shift;
        if (bin < Memory::bins)
          cg.add_to(memory.words[bin * Memory::copies + index % Memory::copies], weight(own, index));
      });
      cg.sync();
      const Run bins = cg.own_run(Memory::bins);  // counted from the top
      uint32_t own = 0, all = 0;
      for (int i = bins.first; i < bins.end; ++i) {
        memory.totals[i] = 0;
        for (int copy = 0; copy < Memory::copies; ++copy)
          memory.totals[i] +=
              memory.words[(Memory::bins - 1 - i) * Memory::copies + (copy + i) % Memory::copies];
        own += memory.totals[i];
      }
      uint32_t above = cg.sum_before(own, all);
      if (shift == 24) wanted = target(all);
      for (int i = bins.first; i < bins.end; above += memory.totals[i++]) {
        if (above >= wanted || above + memory.totals[i] < wanted) continue;
        memory.found = Memory::bins - 1 - i;
        memory.passed = above;
      }
      cg.sync();
      if (memory.found == Memory::bins) return 0;
      prefix |= memory.found << shift;
      wanted -= memory.passed;
    }
    return prefix;
  }
};

template <class ThreadGroup, class Value>
QC_HD WholeRow<ThreadGroup, Value> whole_row(const ThreadGroup& cg, SelectionMemory& memory, Vector data,
                                             int length, Value value, Segments segments = {}) {
  return {cg, memory, data, length, value, segments};
}

// The keys in memory.sorted, with the same functions.
template <class ThreadGroup>
struct Shortlist {
  const ThreadGroup& cg;
  SelectionMemory& memory;
  int length;

  template <class Visit>
  QC_HD void each(Visit visit) const {
    cg.for_each(length,
                [&](int i) { visit(value_of_key(memory.sorted[i]), index_of_key(memory.sorted[i])); });
  }

  template <class Rank, class Weight, class Target>
  QC_HD uint32_t cut(Rank rank, Weight weight, Target target) const {
    uint32_t* const ranks = memory.words;
    uint32_t* const weights = memory.words + longest_list;
    cg.sync();
    cg.for_each(length, [&](int i) {
      ranks[i] = rank(value_of_key(memory.sorted[i]), index_of_key(memory.sorted[i]));
      weights[i] = weight(value_of_key(memory.sorted[i]), index_of_key(memory.sorted[i]));
    });
    cg.sync();
    uint32_t edge = 0;
    cg.for_each(length, [&](int i) {
      uint32_t reached = 0, all = 0;
      for (int other = 0; other < length; ++other) {
        reached += ranks[other] >= ranks[i] ? weights[other] : 0;
        all += weights[other];
      }
      if (reached >= target(all)) edge = larger(edge, ranks[i]);
    });
    return largest_over(cg, edge);
  }
};

template <class Items, class Term>
QC_HD float sum_over(const Items& items, Term term) {
  typename std::decay_t<decltype(items.cg)>::Sum total = 0;
  items.each([&](float value, int index) { total += term(value, index); });
  return static_cast<float>(sum_in_group(items.cg, total));
}

// 0 if score(value, index) is -inf for all.
template <class Items, class Score>
QC_HD uint64_t best_key(const Items& items, Score score) {
  uint64_t best = 0;
  items.each([&](float value, int index) {
    const float own = score(value, index);
    if (own > -INFINITY) best = larger(best, key_of(own, index));
  });
  return largest_over(items.cg, best);
}

template <class ThreadGroup>
QC_HD uint64_t best_key(const Shortlist<ThreadGroup>& list) {
  return list.length > 0 ? list.memory.sorted[0] : 0;
}

template <class ThreadGroup, class Value>
QC_HD uint64_t best_key(const WholeRow<ThreadGroup, Value>& row) {
  float largest = -INFINITY;
  if (row.segments.maxima != nullptr) {
    row.cg.for_each(Segments::count, [&](int part) { largest = fmaxf(largest, row.largest_of_part(part)); });
    largest = largest_over(row.cg, largest);
  }
  uint64_t best = 0;
  row.each_from(largest, [&](float value, int index) { best = larger(best, key_of(value, index)); });
  return largest_over(row.cg, best);
}

// The least key among the `count` largest, or 0 if there are fewer.
template <class Row>
QC_HD uint64_t least_key_of_best(const Row& row, uint32_t count) {
  const uint32_t edge = row.cut([](float value, int) { return order_of(value); },
                                [](float, int) { return 1U; }, [&](uint32_t) { return count; });
  uint32_t reached = 0;
  row.each([&](float value, int) { reached += order_of(value) >= edge ? 1 : 0; });
  reached = sum_in_group(row.cg, reached);
  if (reached <= count) return uint64_t{edge} << 32;
  const uint32_t last = row.cut([](float, int index) { return ~static_cast<uint32_t>(index); },
                                [&](float value, int) { return order_of(value) == edge ? 1U : 0; },
                                [&](uint32_t tied) { return tied - (reached - count); });
  return uint64_t{edge} << 32 | last;
}

// A key that at least `count` reach, and seldom many more: that of the count-th largest of some groups'
// maxima.
template <class Row>
QC_HD uint64_t bound_of_best(const Row& row, int count) {
  uint32_t* const maxima = row.memory.words;
  int groups = 32;
  while (groups < 2 * count) groups *= 2;
  row.cg.sync();
  row.cg.for_each(groups, [&](int group) { maxima[group] = 0; });
  row.cg.sync();
  row.cg.for_each(Segments::count, [&](int part) {
    row.cg.raise_to(maxima[part & (groups - 1)], order_of(row.largest_of_part(part)));
  });
  row.cg.sync();
  uint32_t edge = 0;
  row.cg.for_each(groups, [&](int group) {
    int reached = 0;
    for (int other = 0; other < groups; ++other) reached += maxima[other] >= maxima[group] ? 1 : 0;
    if (reached >= count) edge = larger(edge, maxima[group]);
  });
  return uint64_t{largest_over(row.cg, edge)} << 32;
}

// The `count` largest in order, for a count up to most_listed. Without segments it usually reads the row
// twice.
template <class ThreadGroup, class Value>
QC_HD Shortlist<ThreadGroup> shortlist(const WholeRow<ThreadGroup, Value>& row, int count) {
  SelectionMemory& memory = row.memory;
  uint64_t least = bound_of_best(row, count);
  QC_ROLLED
  for (;; least = least_key_of_best(row, count)) {
    row.cg.sync();
    if (row.cg.leads()) memory.found = 0;
    row.cg.sync();
    const float lowest = least == 0 ? -INFINITY : value_of_key(least);
    row.each_from(lowest, [&](float value, int index) {
      if (value < lowest || key_of(value, index) < least) return;
      const uint32_t place = row.cg.add_to(memory.found, 1);
      if (place < longest_list) memory.gathered[place] = key_of(value, index);
    });
    row.cg.sync();
    if (memory.found <= longest_list) break;
  }
  const auto gathered = static_cast<int>(memory.found);
  row.cg.for_each(gathered, [&](int i) {
    int place = 0;
    for (int other = 0; other < gathered; ++other)
      place += memory.gathered[other] > memory.gathered[i] ? 1 : 0;
    memory.sorted[place] = memory.gathered[i];
  });
  row.cg.sync();
  return {row.cg, memory, smaller(gathered, count)};
}

}  // namespace qc::sampling
