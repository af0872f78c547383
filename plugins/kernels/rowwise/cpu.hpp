// Runs rowwise jobs on the CPU, where a thread group is one thread. See job.hpp.
#pragma once

#include <kernels/common/first_fault.hpp>
#include <kernels/rowwise/job.hpp>

#include <algorithm>
#include <atomic>

namespace qc::kernels {

template <class Load>
class StoredRow {
  using Held = std::invoke_result_t<Load, int>;

 public:
  StoredRow(Load load, std::vector<Held> held) : load_(load), held_(std::move(held)) {}

  [[nodiscard]] Held at(int column) const { return load_(column); }

  template <class Visit>
  void each(Visit visit) const {
    for (int column = 0; column < std::ssize(held_); ++column) visit(column, held_[column]);
  }

  template <class Other, class Visit>
  void each_with(const StoredRow<Other>& other, Visit visit) const {
    each([&](int column, const Held& chunk) { visit(column, chunk, other.held_[column]); });
  }

  template <class Change>
  [[nodiscard]] auto map(Change change) const {
    const auto load = [source = load_, change](int column) { return change(column, source(column)); };
    std::vector<std::invoke_result_t<decltype(load), int>> changed;
    changed.reserve(held_.size());
    each([&](int column, const Held& chunk) { changed.push_back(change(column, chunk)); });
    return StoredRow<decltype(load)>(load, std::move(changed));
  }

  template <class Term>
  [[nodiscard]] float sum(Term term) const {
    double total = 0;
    for (const Held& chunk : held_) total += term(chunk, 0);
    return static_cast<float>(total);
  }

  template <class Term>
  [[nodiscard]] float largest(Term term) const {
    float most = -INFINITY;
    for (const Held& chunk : held_) most = fmaxf(most, term(chunk, 0));
    return most;
  }

  template <class Term>
  [[nodiscard]] float largest_or_nan(Term term) const {
    float most = -INFINITY;
    for (const Held& chunk : held_) most = larger_or_nan(most, term(chunk, 0));
    return most;
  }

  [[nodiscard]] Held totals() const {
    Held all;
    for (int i = 0; i < std::ssize(all.of); ++i)
      all.of[i] = sum([i](const Held& chunk, int /*value*/) { return chunk[i]; });
    return all;
  }

  template <class Value, class OfChunk, class Combine>
  [[nodiscard]] Value fold(Value identity, OfChunk of_chunk, Combine combine) const {
    std::vector<Value> parts(held_.size() + 1, identity);
    std::ranges::transform(held_, parts.begin(), of_chunk);
    // In a tree, so that a long row's rounding errors stay small.
    for (size_t distance = 1; distance < parts.size(); distance *= 2) {
      for (size_t i = 0; i + distance < parts.size(); i += 2 * distance)
        parts[i] = combine(parts[i], parts[i + distance]);
    }
    return parts[0];
  }

 private:
  template <class>
  friend class StoredRow;

  Load load_;
  mutable std::vector<Held> held_;
};

struct OneThread : SingleValues {
  static constexpr bool is_common = false;
  static constexpr int held = 4;  // for the jobs that size arrays by it

  static bool leads() { return true; }
  static void sync() {}

  template <class Combine>
  static float reduce(float value, float /*identity*/, Combine /*combine*/) {
    return value;
  }

  template <bool IsShort = false, class Load>
  static StoredRow<Load> hold(int length, Load load) {
    std::vector<std::invoke_result_t<Load, int>> held;
    held.reserve(length);
    for (int column = 0; column < length; ++column) held.push_back(load(column));
    return {load, std::move(held)};
  }

  static auto reader(const View& vector, int /*length*/) {
    return [&vector](int column) { return load(vector.row(), column); };
  }

  static void prefetch(const View& /*matrix*/, int64_t /*row*/, int64_t /*rows*/, int /*length*/) {}

  template <class Body>
  static void for_each(int count, Body body) {
    for (int i = 0; i < count; ++i) body(i);
  }

  template <class Term>
  static float sum_of(int count, Term term) {
    double total = 0;
    for (int i = 0; i < count; ++i) total += term(i);
    return static_cast<float>(total);
  }

  template <class Holds>
  static bool any_of(int count, Holds holds) {
    for (int i = 0; i < count; ++i) {
      if (holds(i)) return true;
    }
    return false;
  }

  template <class Body>
  static void split(int count, int /*length*/, Body body) {
    for (int i = 0; i < count; ++i) body(OneThread{}, i);
  }

  static void copy(char* to, const char* from, int64_t bytes, uint8_t filler = 0) {
    if (bytes == 0) return;
    from != nullptr ? memmove(to, from, bytes) : memset(to, filler, bytes);
  }

  static int32_t add_to(int32_t& word, int32_t value) { return std::atomic_ref(word).fetch_add(value); }

  static void raise_to(int32_t& word, int32_t value) {
    const std::atomic_ref shared(word);
    int32_t seen = shared.load();
    while (seen < value && !shared.compare_exchange_weak(seen, value)) {
    }
  }
};

struct CpuRowwise {
  static constexpr int32_t type = QC_CPU;

  template <class Job>
  using Runner = CpuRunner<CpuRowwise, Job>;

  template <class Job>
  static void run_tasks(const Job& job) {
    parallel_for(job.tasks().count, [&](int64_t task) { job.run(OneThread{}, task); });
  }
};

}  // namespace qc::kernels
