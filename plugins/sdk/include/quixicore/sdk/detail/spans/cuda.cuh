// Runs span jobs on the GPU. A team is a power of two of threads: part of a warp, or a whole block. Its
// threads take turns at the chunks, and their sums meet in a fixed order. See job.hpp.
#pragma once

#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/threads.cuh>
#include <quixicore/sdk/detail/spans/whole_chunks.cuh>

namespace qc::sdk::detail {

inline constexpr int held_chunks = 4;
inline constexpr int largest_team = 512;

QC_HD int team_size(int64_t chunks, int most) {
  int size = 1;
  while (size < most && size * held_chunks < chunks) size *= 2;
  return size;
}

struct Teammates {
  int size;

  [[nodiscard]] QC_DEVICE int rank() const { return static_cast<int>(threadIdx.x) & (size - 1); }
  [[nodiscard]] QC_DEVICE bool leads() const { return rank() == 0; }

  QC_DEVICE void sync() const { size > 32 ? __syncthreads() : __syncwarp(lanes()); }

  // Every thread gets the result.
  template <class T, class Combine>
  QC_DEVICE T reduce(T value, Combine combine) const {
    __shared__ T of_warp[largest_team / 32];
    const auto across_lanes = [&](int count) {
      QC_ROLLED
      for (int distance = count / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(lanes(), value, distance));
    };
    across_lanes(smaller(size, 32));
    if (size <= 32) return value;
    __syncthreads();
    if (lane_index() == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[lane_index() & (size / 32 - 1)];
    across_lanes(size / 32);
    return value;
  }

 private:
  [[nodiscard]] QC_DEVICE uint32_t lanes() const {
    return size >= 32 ? ~0U : ((1U << size) - 1) << (lane_index() & -size);
  }
};

template <int Width, bool IsShort, class Load>
struct HeldRow {
  using Held = decltype(std::declval<Load>()(0));

  Teammates team;
  int length;
  Load load;
  mutable Held held[held_chunks] = {};

  [[nodiscard]] QC_DEVICE bool fits() const { return IsShort || length <= held_chunks * step(); }
  [[nodiscard]] QC_DEVICE Held at(int column) const { return load(column); }

  // All the loads start before any is needed.
  QC_DEVICE void fill(int start) const {
    for_each_held(start, [&](int column, int i) { held[i] = load(column); });
  }

  template <class Visit>
  QC_DEVICE void each(Visit visit) const {
    int start = 0;
    QC_ROLLED
    do {
      if (!fits()) fill(start);
      for_each_held(start, [&](int column, int i) { visit(column, held[i]); });
    } while (!IsShort && (start += held_chunks * step()) < length);
  }

  template <class Change>
  QC_DEVICE auto map(Change change) const {
    const auto changed = [source = load, change](int column) { return change(column, source(column)); };
    const HeldRow<Width, IsShort, decltype(changed)> row{team, length, changed};
    if (fits()) for_each_held(0, [&](int column, int i) { row.held[i] = change(column, held[i]); });
    return row;
  }

  template <class Term>
  QC_DEVICE float sum(Term term) const {
    return reduce(0, term, Add{});
  }

  template <class Term>
  QC_DEVICE float largest(Term term) const {
    return reduce(-INFINITY, term, [](float a, float b) { return fmaxf(a, b); });
  }

 private:
  [[nodiscard]] QC_DEVICE int step() const { return team.size * Width; }

  template <class Body>
  QC_DEVICE void for_each_held(int start, Body body) const {
    QC_UNROLL
    for (int i = 0; i < held_chunks; ++i) {
      const int column = start + team.rank() * Width + i * step();
      if (column < length) body(column, i);
    }
  }

  template <class Term, class Combine>
  QC_DEVICE float reduce(float total, Term term, Combine combine) const {
    each([&](int /*column*/, const Held& chunk) {
      float part = term(chunk, 0);
      QC_UNROLL
      for (int i = 1; i < Width; ++i) part = combine(part, term(chunk, i));
      total = combine(total, part);
    });
    return team.reduce(total, combine);
  }
};

template <class Access>
struct GpuTeam : Access, Teammates {
  QC_DEVICE explicit GpuTeam(int threads) : Teammates{threads} {}

  template <bool IsShort = false, class Load>
  QC_DEVICE auto hold(int length, Load load) const {
    const HeldRow<Access::width, IsShort, Load> row{*this, length, load};
    if (row.fits()) row.fill(0);
    return row;
  }

  template <class Body>
  QC_DEVICE void for_each(int count, Body body) const {
    QC_ROLLED
    for (int i = rank(); i < count; i += size) body(i);
  }

  template <class Term>
  QC_DEVICE float sum_of(int count, Term term) const {
    float total = 0;
#pragma unroll 16
    for (int i = rank(); i < count; i += size) total += term(i);
    return reduce(total, Add{});
  }

  template <class Term>
  QC_DEVICE int largest_of(int count, Term term) const {
    int most = 0;
#pragma unroll 4
    for (int i = rank(); i < count; i += size) most = larger<int>(most, term(i));
    return reduce(most, Largest{});
  }

  template <class Body>
  QC_DEVICE void split(int count, int length, Body body) const {
    const GpuTeam part(team_size(length / Access::width, smaller(size, 32)));
    QC_ROLLED
    for (int i = rank() / part.size; i < count; i += size / part.size) body(part, i);
  }

  QC_DEVICE void copy(char* to, const char* from, int64_t bytes) const {
    const auto offsets = reinterpret_cast<int64_t>(to) | reinterpret_cast<int64_t>(from) | bytes;
    if (offsets % 16 == 0) return copy_as<uint4>(to, from, bytes);
    if (offsets % 4 == 0) return copy_as<uint32_t>(to, from, bytes);
    copy_as<char>(to, from, bytes);
  }

  QC_DEVICE static void raise_to(int32_t& word, int32_t value) { atomicMax(&word, value); }

 private:
  template <class Word>
  QC_DEVICE void copy_as(char* to, const char* from, int64_t bytes) const {
    const int64_t count = bytes / sizeof(Word);
    QC_ROLLED
    for (int64_t first = rank(); first < count; first += held_chunks * size) {
      Word words[held_chunks] = {};
      QC_UNROLL
      for (int i = 0; i < held_chunks; ++i) {
        if (from != nullptr && first + i * size < count)
          words[i] = reinterpret_cast<const Word*>(from)[first + i * size];
      }
      QC_UNROLL
      for (int i = 0; i < held_chunks; ++i) {
        if (first + i * size < count) reinterpret_cast<Word*>(to)[first + i * size] = words[i];
      }
    }
  }
};

template <class Job, class Access>
__global__ void __launch_bounds__(largest_team)
    run_spans(const __grid_constant__ Job job, int64_t first_span, int64_t spans, int threads) {
  let_next_kernel_start();
  const int64_t span = first_span + (grid_thread() >> (__ffs(threads) - 1));
  wait_for_previous_kernel();
  if (span < spans) job.run(GpuTeam<Access>(threads), span);
}

struct CudaSpans {
  static constexpr int32_t type = QC_CUDA;

  template <class Job>
  class Runner {
    static constexpr bool loads_chunks = requires(const Job& job) { job.dtype; };
    static constexpr int least_block = 128;
    static constexpr int64_t most_blocks = 1 << 30;

   public:
    Runner(const Planning& planning, const Job& planned) : by_values_(planning, kernel<SingleValues>()) {
      if constexpr (loads_chunks) by_chunks_ = GpuFunction(planning, chunk_kernel(planned.dtype));
    }

    void run(const Call& call, const std::vector<Slot>& slots) const {
      Arguments in(call, slots);
      const Job job(in);
      const Spans spans = job.spans();
      const bool whole = loads_chunks && in.has_whole_chunks();
      const int threads = team_size(whole ? spans.length / chunk_length : spans.length, largest_team);
      const int block = threads > 32 ? threads : least_block;
      for (int64_t first = 0; first < spans.count; first += most_blocks * (block / threads)) {
        const int64_t blocks = smaller(ceil_div<int64_t>(spans.count - first, block / threads), +most_blocks);
        const Grid grid{.blocks = dim3(static_cast<unsigned>(blocks)), .threads = block, .dependent = true};
        (whole ? by_chunks_ : by_values_).launch(call, grid, job, first, spans.count, threads);
      }
    }

   private:
    template <class Access>
    static const void* kernel() {
      return reinterpret_cast<const void*>(run_spans<Job, Access>);
    }

    static const void* chunk_kernel(qc_dtype dtype) {
      if (dtype == QC_F32) return kernel<WholeChunks<QC_F32>>();
      return dtype == QC_F16 ? kernel<WholeChunks<QC_F16>>() : kernel<WholeChunks<QC_BF16>>();
    }

    GpuFunction by_values_, by_chunks_;
  };
};

}  // namespace qc::sdk::detail
