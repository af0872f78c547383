// Operations that are bound by memory, written once for both devices. Their work is cut into tasks, such as
// rows or heads, and a thread group `cg` takes each, as in CUDA's cooperative groups: one thread on the CPU,
// up to a cluster on the GPU.
//
//   struct Negate {
//     qc_dtype dtype;  // Only for a job that loads chunks; the GPU has a quicker kernel for each dtype.
//     explicit Negate(Arguments& in);
//     Tasks tasks() const { return {rows, length}; }
//     template <class ThreadGroup>
//     QC_HD void run(const ThreadGroup& cg, int64_t task) const {
//       const auto row = cg.hold(length, [&](int column) { return cg.load(x.row(task), column); });
//       row.each([&](int column, const auto& chunk) {
//         cg.store(y.row(task), column, cg.values([&](int i) { return -chunk[i]; }));
//       });
//     }
//   };
//
// A chunk is ThreadGroup::width neighbouring values: 8 on a GPU if every tensor is aligned for that, else 1.
//
//   hold(length, load)     A row of what load(column) gives for each chunk, kept in registers if it fits.
//                          A longer row is loaded again in each pass, so only the last pass may write.
//   hold_short(cg, length, load)  The same in less code, for at most 2048 values and no more than
//                          the tasks' length. Such a row always fits.
//   row.map(change)        The row of change(column, chunk).
//   row.sum(term)          Of term(chunk, i) over all values; row.largest(term) likewise. That passes
//                          over NaN, and row.largest_or_nan(term) does not.
//   row.totals()           The sums of a row whose chunks are up to four Floats, for the price of one.
//   row.fold(identity, of_chunk, combine)  Any other reduction of such Floats, in a fixed order.
//   row.each(visit)        Calls visit(column, chunk). row.at(column) loads any chunk afresh.
//   row.each_with(other, visit)  For short rows. Also passes the other row's chunk, which may be changed.
//   reader(vector, length) Gives the chunk at a column of a held row, and may load it early.
//   prefetch(matrix, row, rows, length)  Asks for a row that will be read later, if there is such a row.
//   for_each(count, body)  Shares out body(i). sum_of and any_of reduce over it.
//   reduce(value, identity, combine)  Over one value from each thread.
//   split(count, length, body)  Shares out body(smaller group, i), for parts of that length.
//   copy(to, from, bytes, filler = 0)  Or fills with that byte, when `from` is null.
//   add_to, raise_to       Atomics on a word in memory.
//
// A job may have `bool is_common() const`. When it holds, the dtype has 16 bits and a task fits in registers,
// the job gets a thread group for which the constant ThreadGroup::is_common is true, and may leave out the
// code for all else. Such a thread group's rows must not be empty, or longer than the tasks. A job with the
// constant `has_common_f32` gets one for a few tasks of f32 too, and for many if it `needs_many_registers`.
//
// When such tasks are few, the job's `prefetch(cg)` is called while the previous kernel still runs. It may
// ask for vectors of its dtype with cg.prefetch(vector, length). When they are many, its
// `prefetch(cg, task)` is called then, for those that start first.
#pragma once

#include <kernels/common/act_quant.hpp>
#include <kernels/common/arguments.hpp>
#include <kernels/common/run_all.hpp>
#include <quixicore/sdk/format/elements.hpp>

namespace qc::kernels {

struct Tasks {
  int64_t count;
  int64_t length;  // sets the size of a thread group
};

template <int Width>
struct Floats {
  float of[Width];

  QC_HD float operator[](int i) const { return of[i]; }
};

template <int Width, class Value>
QC_HD Floats<Width> floats(Value value) {
  Floats<Width> all;
  QC_UNROLL
  for (int i = 0; i < Width; ++i) all.of[i] = value(i);
  return all;
}

template <class First, class Second = First>
struct Both {
  First first;
  Second second;
};

template <class First, class Second>
QC_HD Both<First, Second> both(const First& first, const Second& second) {
  return {first, second};
}

QC_HD float exponential(float exponent) {
#ifdef __CUDA_ARCH__
  return __expf(exponent);
#else
  return expf(exponent);
#endif
}

QC_HD float larger_or_nan(float a, float b) {
#ifdef __CUDA_ARCH__
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
#else
  return is_nan(b) ? b : larger(a, b);
#endif
}

// For any alignment and any dtype.
struct SingleValues {
  static constexpr int width = 1;
  using Chunk = Floats<1>;

  template <class Value>
  QC_HD static Floats<1> values(Value value) {
    return {{value(0)}};
  }

  // These take tensors of the job's dtype.
  QC_HD static Chunk load(Vector row, int column) { return {{row.get(column)}}; }
  QC_HD static void store(Vector row, int column, Floats<1> value) { row.put(column, value[0]); }
  QC_HD static Chunk rounded(qc_dtype dtype, Floats<1> value) { return {{rounded_to(dtype, value[0])}}; }

  // The same, but a job of f32 may give any other.
  QC_HD static void store_narrowed(Vector row, int column, Floats<1> value) { store(row, column, value); }

  // And these any other.
  QC_HD static Floats<1> load_any(Vector row, int column) { return load(row, column); }
  QC_HD static void store_any(Vector row, int column, Floats<1> value) { store(row, column, value); }
  QC_HD static Floats<1> load_e4m3(const char* codes, int column) {
    return {{E4M3::value(static_cast<uint8_t>(codes[column]))}};
  }

  struct Encoder {
    QuantRule rule;
    float scale;

    // False if a value has no code.
    QC_HD bool store(char* codes, int column, Floats<1> value) const {
      codes[column] = static_cast<char>(rule.encode(value[0], {scale, 0}));
      return rule.accepts(value[0]);
    }
  };

  QC_HD static Encoder encoder(QuantRule rule, float scale) { return {rule, scale}; }
};

template <class ThreadGroup, class Load>
QC_HD auto hold_short(const ThreadGroup& cg, int length, Load load) {
  return cg.template hold<true>(length, load);
}

// Zeros for a tensor that was left out.
template <class ThreadGroup>
QC_HD typename ThreadGroup::Chunk load_optional(const ThreadGroup& cg, Vector row, int column) {
  return row.present() ? cg.load(row, column) : typename ThreadGroup::Chunk{};
}

template <class ThreadGroup>
QC_HD auto invalid_values(const ThreadGroup& cg) {
  return cg.values([](int /*i*/) { return NAN; });
}

template <class ThreadGroup, class Values>
QC_HD auto as_floats(const ThreadGroup& cg, const Values& chunk) {
  return cg.values([&](int i) { return chunk[i]; });
}

// A thread group that computes for long leaves the memory idle, unless it prefetches the row that lies this
// far on.
inline int64_t rows_ahead(int64_t length) { return (int64_t{1} << 21) / larger<int64_t>(length, 1); }

// For work on each value by itself, which cuts long rows into several tasks.
struct Pieces {
  static constexpr int longest = 2048;

  int64_t rows;
  int32_t length;

  struct Piece {
    int64_t row;
    int first;
    int length;
  };

  [[nodiscard]] Tasks tasks() const { return {rows * ceil_div(length, longest), smaller(length, +longest)}; }

  [[nodiscard]] QC_HD Piece operator[](int64_t task) const {
    const int per_row = ceil_div(length, longest);
    const int64_t row = task / per_row;
    const int first = static_cast<int>(task - row * per_row) * longest;
    return {row, first, smaller(length - first, +longest)};
  }
};

// A task's token, and its part of that token.
struct TokenPart {
  int64_t token;
  int part;

  QC_HD TokenPart(int64_t task, int parts)
      : token(task / parts), part(static_cast<int>(task - token * parts)) {}
};

// A kernel that runs its jobs one after another. Device::Runner<Job> runs one.
template <class Device, class... Jobs>
class JobKernel : public Kernel {
 public:
  explicit JobKernel(const Planning& planning) : steps_{Step<Jobs>(planning, workspace_bytes)...} {}

  void run(const Call& call) const override { run_all(step<Jobs>(call)...); }

 private:
  template <class Job>
  class Step {
   public:
    Step(const Planning& planning, uint64_t& workspace) : runner_(planning, planned(planning, workspace)) {}
    void run(const Call& call) const { runner_.run(call, slots_); }

   private:
    Job planned(const Planning& planning, uint64_t& workspace) {
      Arguments in(planning, slots_);
      const Job job(in);
      workspace = larger(workspace, in.workspace_bytes());
      return job;
    }

    std::vector<Slot> slots_;
    typename Device::template Runner<Job> runner_;
  };

  template <class Job>
  [[nodiscard]] auto step(const Call& call) const {
    return [&] { static_cast<const Step<Job>&>(steps_).run(call); };
  }

  struct Steps : Step<Jobs>... {};
  Steps steps_;
};

template <class Device, class... Jobs>
void add_jobs(Plugin& plugin, const char* operation) {
  plugin.add<JobKernel<Device, Jobs...>>(operation, Device::type);
}

}  // namespace qc::kernels
