// What a job may ask of its thread group on the GPU. See job.hpp.
//
// A thread holds four chunks of a row, or one when there are few rows. Either way the chunks' sums meet in
// the same order, so a row's bits do not depend on how many others there are.
#pragma once

#include <kernels/rowwise/collectives.cuh>
#include <kernels/rowwise/group_encoder.cuh>
#include <kernels/rowwise/whole_chunks.cuh>
#include <quixicore/sdk/cuda/cache_hints.cuh>

namespace qc::kernels {

inline constexpr int held_chunks = 4;

// A power of two.
QC_HD int thread_group_size(int64_t chunks, int most) {
  int size = 1;
  while (size < most && size * held_chunks < chunks) size *= 2;
  return size;
}

template <class ThreadGroup, bool IsShort, class Load>
struct HeldRow {
  using Held = decltype(std::declval<Load>()(0));

  const ThreadGroup& cg;
  int length;
  Load load;
  mutable Held held[ThreadGroup::held] = {};

  [[nodiscard]] QC_DEVICE bool fits() const { return IsShort || length <= cg.capacity(); }
  [[nodiscard]] QC_DEVICE Held at(int column) const { return load(column); }

  // All the loads start before any is needed.
  QC_DEVICE void fill(int start) const {
    compute_held(start, [&](int column, int i) { held[i] = load(column); });
  }

  template <class Visit>
  QC_DEVICE void each(Visit visit) const {
    for_each_fill(
        [&](int start) { for_each_held(start, [&](int column, int i) { visit(column, held[i]); }); });
  }

  // With the chunks of another row of this length, which may be changed.
  template <class Other, class Visit>
  QC_DEVICE void each_with(const Other& other, Visit visit) const requires IsShort {
    for_each_held(0, [&](int column, int i) { visit(column, held[i], other.held[i]); });
  }

  template <class Change>
  QC_DEVICE auto map(Change change) const {
    const auto changed = [source = load, change](int column) { return change(column, source(column)); };
    const HeldRow<ThreadGroup, IsShort, decltype(changed)> row{cg, length, changed};
    if (fits()) compute_held(0, [&](int column, int i) { row.held[i] = change(column, held[i]); });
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

  template <class Term>
  QC_DEVICE float largest_or_nan(Term term) const {
    return reduce(-INFINITY, term, [](float a, float b) { return larger_or_nan(a, b); });
  }

  [[nodiscard]] QC_DEVICE Held totals() const {
    return fold(
        Held{}, [](const Held& chunk) { return chunk; }, ThreadGroup::elementwise(Add{}));
  }

  template <class Value, class OfChunk, class Combine>
  QC_DEVICE Value fold(Value identity, OfChunk of_chunk, Combine combine) const {
    Value total = identity;
    for_each_fill([&](int start) {
      Value parts[held_chunks] = {identity, identity, identity, identity};
      QC_UNROLL
      for (int i = 0; i < ThreadGroup::held; ++i) {
        const Value part = of_chunk(held[i]);
        if (start + cg.column(i) < length) parts[i] = part;
      }
      total = combine(total, combine(combine(parts[0], parts[1]), combine(parts[2], parts[3])));
    });
    return cg.reduce_all(total, identity, combine);
  }

 private:
  template <class Body>
  QC_DEVICE void for_each_fill(Body body) const {
    int start = 0;
    QC_ROLLED
    do {
      if (!fits()) fill(start);
      body(start);
    } while (!IsShort && (start += cg.capacity()) < length);
  }

  template <class Body>
  QC_DEVICE void for_each_held(int start, Body body) const {
    QC_UNROLL
    for (int i = 0; i < ThreadGroup::held; ++i) {
      if (start + cg.column(i) < length) body(start + cg.column(i), i);
    }
  }

  // Repeating the last chunk saves branches, across which the compiler would not move loads.
  template <class Body>
  QC_DEVICE void compute_held(int start, Body body) const {
    if constexpr (ThreadGroup::is_common) {
      QC_UNROLL
      for (int i = 0; i < ThreadGroup::held; ++i) body(smaller(cg.column(i), length - ThreadGroup::width), i);
    } else {
      for_each_held(start, body);
    }
  }

  template <class Term, class Combine>
  QC_DEVICE float reduce(float identity, Term term, Combine combine) const {
    const auto of_chunk = [&](const Held& chunk) -> Floats<1> {
      float part = term(chunk, 0);
      QC_UNROLL
      for (int j = 1; j < ThreadGroup::width; ++j) part = combine(part, term(chunk, j));
      return {{part}};
    };
    return fold(Floats<1>{identity}, of_chunk, ThreadGroup::elementwise(combine))[0];
  }
};

template <class Access, int Held = held_chunks, bool IsCommon = false>
struct GpuThreadGroup : Access, Collectives {
  static constexpr int held = Held;
  static constexpr bool is_common = IsCommon;

  QC_DEVICE explicit GpuThreadGroup(Collectives collectives) : Collectives(collectives) {
    const int lanes = smaller(size * Held / held_chunks, 32);
    const int quartet = rank * Held / held_chunks;
    step_ = lanes * Access::width;
    first_ = ((quartet & (lanes - 1)) + (quartet & -32) * held_chunks) * Access::width +
             rank * Held % held_chunks * step_;
  }

  [[nodiscard]] QC_DEVICE int column(int i) const { return first_ + i * step_; }
  [[nodiscard]] QC_DEVICE int capacity() const { return size * Held * Access::width; }

  template <bool IsShort = false, class Load>
  QC_DEVICE auto hold(int length, Load load) const {
    const HeldRow<GpuThreadGroup, IsShort || IsCommon, Load> row{*this, length, load};
    if (row.fits()) row.fill(0);
    return row;
  }

  // With few rows, the wait for a load is what counts.
  QC_DEVICE auto reader(const View& vector, int length) const {
    if constexpr (Held == 1) {
      return [chunk = load_optional(*this, vector.row(), smaller(first_, length - Access::width))](int) {
        return chunk;
      };
    } else {
      return [&vector](int column) { return Access::load(vector.row(), column); };
    }
  }

  QC_DEVICE void prefetch(const View& matrix, int64_t row, int64_t rows, int length) const {
    if (IsCommon && Held > 1 && row < rows && 64 * rank < length)
      prefetch_line(matrix.row(row).data + 128 * rank);
  }

  // The part of a vector that reader() will load.
  QC_DEVICE void prefetch(const View& vector, int length) const {
    QC_UNROLL
    for (int i = 0; i < Held; ++i) {
      if (vector.present() && column(i) < length)
        prefetch_line(vector.data + (IsCommon ? int{sizeof(typename Access::Chunk)} / Access::width
                                              : float_bytes(vector.dtype)) *
                                        column(i));
    }
  }

  // Within map() of a common thread group: the largest among the chunks of this one's group. See
  // has_near_groups().
  QC_DEVICE float largest_in_group(float value, int group_length) const {
    const int chunks = group_length / Access::width;
    if constexpr (Held == 1) {
      __shared__ float of_chunk[1024];
      const int own = first_ / Access::width % 1024;
      of_chunk[own] = value;
      __syncthreads();
#pragma unroll 8
      for (int other = 1; other < chunks; ++other) value = fmaxf(value, of_chunk[own ^ other]);
    } else {
      // A lane that meets itself needs no branch.
      QC_UNROLL
      for (int distance = 1; distance < 32; distance *= 2)
        value = fmaxf(value, __shfl_xor_sync(~0U, value, distance & (chunks - 1)));
    }
    return value;
  }

  // The quick way of such a thread group to quantize a row by groups. False if it has left the row undone.
  template <class Row>
  QC_DEVICE bool encode_groups(const Row& row, const QuantRule& rule, int group_shift, char* codes,
                               float* scales) const {
    if constexpr (Held == held_chunks) {
      const int lanes = (1 << group_shift) / Access::width;
      const GroupEncoders encoders(row.held, lanes, rule);
      if (lanes < 4 || !encoders.serve()) return false;
      const int own = column(lane_index() % 4);
      if ((lane_index() & (lanes - 1)) < 4 && own < row.length)
        scales[own >> group_shift] = encoders.own_scale();
      QC_UNROLL
      for (int i = 0; i < Held; ++i) {
        const uint2 words = encoders.of_chunk(i)(row.held[i]);
        if (column(i) < row.length) *reinterpret_cast<uint2*>(codes + column(i)) = words;
      }
      return true;
    }
    return false;
  }

  template <class Body>
  QC_DEVICE void for_each(int count, Body body) const {
    QC_ROLLED
    for (int i = rank; i < count; i += size) body(i);
  }

  template <class Term>
  QC_DEVICE float sum_of(int count, Term term) const {
    float total = 0;
#pragma unroll 16
    for (int i = rank; i < count; i += size) total += term(i);
    return reduce(total, 0, Add{});
  }

  template <class Holds>
  QC_DEVICE bool any_of(int count, Holds holds) const {
    return sum_of(count, [&](int i) { return holds(i) ? 1.0F : 0.0F; }) > 0;
  }

  template <class Body>
  QC_DEVICE void split(int count, int length, Body body) const {
    const int threads = thread_group_size(length / Access::width, smaller(size, 32));
    const GpuThreadGroup<Access> part({threads, rank & (threads - 1)});
    QC_ROLLED
    for (int i = rank / threads; i < count; i += size / threads) body(part, i);
  }

  QC_DEVICE void copy(char* to, const char* from, int64_t bytes, uint8_t filler = 0) const {
    const auto offsets = reinterpret_cast<int64_t>(to) | reinterpret_cast<int64_t>(from) | bytes;
    const uint32_t word = filler * 0x01010101U;
    if (offsets % 16 == 0) return copy_as(to, from, bytes, uint4{word, word, word, word});
    if (offsets % 4 == 0) return copy_as(to, from, bytes, word);
    copy_as(to, from, bytes, filler);
  }

  QC_DEVICE static int32_t add_to(int32_t& word, int32_t value) { return atomicAdd(&word, value); }
  QC_DEVICE static void raise_to(int32_t& word, int32_t value) { atomicMax(&word, value); }

 private:
  template <class Word>
  QC_DEVICE void copy_as(char* to, const char* from, int64_t bytes, Word filler) const {
    const int64_t count = bytes / sizeof(Word);
    if (from == nullptr) {
      QC_ROLLED
      for (int64_t i = rank; i < count; i += size) reinterpret_cast<Word*>(to)[i] = filler;
      return;
    }
    QC_ROLLED
    for (int64_t first = rank; first < count; first += held_chunks * size) {
      Word words[held_chunks] = {};
      QC_UNROLL
      for (int i = 0; i < held_chunks; ++i) {
        if (first + i * size < count) words[i] = reinterpret_cast<const Word*>(from)[first + i * size];
      }
      QC_UNROLL
      for (int i = 0; i < held_chunks; ++i) {
        if (first + i * size < count) reinterpret_cast<Word*>(to)[first + i * size] = words[i];
      }
    }
  }

  int first_, step_;
};

}  // namespace qc::kernels
