// Operations whose threads must confer, written once for both devices: selections, prefix sums and
// histograms. A thread group takes each task: a block on the GPU, and one thread on the CPU.
//
//   struct Count {
//     static constexpr int threads = 256;  // of a block
//     struct Shared { uint32_t total; };   // starts dirty
//     explicit Count(Arguments& in);
//     int64_t count() const;               // of tasks
//     template <class ThreadGroup>
//     QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& shared) const;
//   };
//
// A job with the constant `fills_multiprocessor` gets so few registers that its threads can.
//
// Every thread calls these, and gets the result:
//
//   for_each(count, body)      Shares out body(i). for_each_warp gives body(smaller group, i).
//   reduce(value, combine)     In a fixed order. Keep sums in a ThreadGroup::Sum.
//   largest(value)             The same, and quicker for unsigned integers.
//   largest_of(row, first, count)  The largest of those values, or -inf. It passes over NaN.
//   sum_before(value, total)   The sum of the earlier threads' values; `total` gets that of all.
//   own_run(count)             This thread's neighbouring part of that many items, in the threads' order.
//
// One thread calls these:
//
//   add_to, raise_to           Atomics on a word of Shared.
//   read(row, first, step, end, visit)  Calls visit(value, index), and keeps several loads in flight.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::kernels {

struct NothingShared {};

struct Run {
  int first;
  int end;
};

// A number, or a tensor with one for each row.
template <class T>
struct PerRow {
  T all;
  View each;
  const char* name;

  PerRow(Arguments& in, const char* argument)
      : all(std::is_floating_point_v<T> ? static_cast<T>(in.real(argument))
                                        : static_cast<T>(in.integer(argument))),
        each(in.view(argument)),
        name(argument) {}

  [[nodiscard]] QC_HD T operator[](int64_t row) const { return each.present() ? each.at<T>(row) : all; }

  // The core has checked a number against its limits, but not a tensor.
  [[nodiscard]] QC_HD bool check(const Faults& faults, int64_t row, float low = -INFINITY,
                                 float high = INFINITY) const {
    if (!each.present()) return true;
    const auto value = static_cast<float>(each.at<T>(row));
    return faults.check(value >= low && value <= high, QC_FAULT_VALUE, name, row, value);
  }
};

// Integers that compare as the floats do. NaN counts as -inf, and -0 as 0.
QC_HD uint32_t order_of(float value) {
  const uint32_t bits = float_bits(fmaxf(value, -INFINITY) + 0.0F);
  return bits ^ (bits >> 31 != 0 ? ~0U : 1U << 31);
}

QC_HD float value_of_order(uint32_t order) {
  return float_from_bits(order ^ (order >> 31 != 0 ? 1U << 31 : ~0U));
}

// The larger key has the larger value, or the lower index. No key is 0.
QC_HD uint64_t key_of(float value, int index) {
  return uint64_t{order_of(value)} << 32 | ~static_cast<uint32_t>(index);
}

QC_HD float value_of_key(uint64_t key) { return value_of_order(static_cast<uint32_t>(key >> 32)); }

// -1 for the key 0.
QC_HD int index_of_key(uint64_t key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

template <class ThreadGroup, class T>
QC_HD T sum_in_group(const ThreadGroup& cg, T value) {
  return cg.reduce(value, [](T a, T b) { return a + b; });
}

template <class ThreadGroup, class T>
QC_HD T largest_over(const ThreadGroup& cg, T value) {
  return cg.largest(value);
}

}  // namespace qc::kernels
