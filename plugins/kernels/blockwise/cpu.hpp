// Runs block jobs on the CPU. See job.hpp.
#pragma once

#include <kernels/blockwise/job.hpp>
#include <kernels/common/first_fault.hpp>

#include <utility>

namespace qc::kernels {

struct LoneThread {
  using Sum = double;
  static constexpr int size = 1;
  static constexpr int rank = 0;

  static bool leads() { return true; }
  static void sync() {}
  static Run own_run(int count) { return {0, count}; }
  static uint32_t add_to(uint32_t& word, uint32_t value) { return std::exchange(word, word + value); }
  static void raise_to(uint32_t& word, uint32_t value) { word = larger(word, value); }

  template <class Body>
  static void for_each(int count, Body body) {
    for (int i = 0; i < count; ++i) body(i);
  }

  template <class Body>
  static void for_each_warp(int count, Body body) {
    for (int i = 0; i < count; ++i) body(LoneThread{}, i);
  }

  template <class T, class Combine>
  static T reduce(T value, Combine /*combine*/) {
    return value;
  }

  template <class T>
  static T largest(T value) {
    return value;
  }

  static float largest_of(Vector row, int first, int count) {
    float most = -INFINITY;
    read(row, first, 1, first + count, [&](float value, int) { most = value > most ? value : most; });
    return most;
  }

  template <class T>
  static T sum_before(T value, T& total) {
    total = value;
    return 0;
  }

  template <class Visit>
  static void read(Vector row, int first, int step, int end, Visit visit) {
    for (int i = first; i < end; i += step) visit(row.get(i), i);
  }
};

struct CpuBlockwise {
  static constexpr int32_t type = QC_CPU;

  template <class Job>
  using Runner = CpuRunner<CpuBlockwise, Job>;

  template <class Job>
  static void run_tasks(const Job& job) {
    parallel_for(job.count(), [&](int64_t task) {
      typename Job::Shared shared{};
      job.run(LoneThread{}, task, shared);
    });
  }
};

}  // namespace qc::kernels
