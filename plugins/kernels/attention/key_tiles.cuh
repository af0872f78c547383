// Where the keys of one tile are. Every lane of a warp makes these, and calls their functions.
#pragma once

#include <kernels/attention/masked_rows.cuh>

namespace qc::kernels {

// Plain rows, one after another.
template <int Keys>
class DenseKeys {
 public:
  static constexpr bool may_be_packed = false;

  QC_DEVICE DenseKeys(const AttentionProblem& /*problem*/, const QueryRows& rows, int first, int end)
      : first_{rows.sequence.batch, rows.sequence.keys.first + first, rows.kv_head}, count_(end - first) {}

  QC_DEVICE void check(const AttentionProblem& /*problem*/, const QueryRows& /*rows*/,
                       const Faults& /*reported*/) const {}
  [[nodiscard]] QC_DEVICE uint64_t present() const { return ~uint64_t{0}; }
  [[nodiscard]] QC_DEVICE bool is_own_page_bad() const { return false; }

  // That many rows of the tile, from `first` on.
  template <class T, int Rows, bool Plain, int Width>
  QC_DEVICE void load(SharedTile<Width> tile, const StoredRows& rows, int first, int /*remainders*/) const {
    RowLoader<T, Rows, Width>::template load_run<Plain>(
        tile.from(first), rows, {first_.outer, first_.inner + first, first_.head}, count_ - first);
  }

 private:
  RowPlace first_;
  int count_;
};

// Rows in any format, and in pages if the problem has them. Lane i looks up key i % Keys, and key i + 32.
//
// The constructor only starts that. Call check() later, and before anything else.
template <int Keys>
class CachedKeys {
  static constexpr int own = ceil_div(Keys, 32);

 public:
  static constexpr bool may_be_packed = true;

  QC_DEVICE CachedKeys(const AttentionProblem& problem, const QueryRows& rows, int first, int end) {
    QC_UNROLL
    for (int i = 0; i < own; ++i)
      entries_[i] = problem.look_up(rows.sequence, first + 32 * i + lane_index() % Keys, end);
  }

  QC_DEVICE void check(const AttentionProblem& problem, const QueryRows& rows, const Faults& reported) {
    head_ = rows.kv_head;
    QC_UNROLL
    for (PageEntry& entry : entries_)
      entry.page = problem.table.place(entry, rows.sequence.batch, head_, reported).outer;
  }

  [[nodiscard]] QC_DEVICE RowPlace place(int i = 0) const {
    return {entries_[i].page, entries_[i].row, head_};
  }

  [[nodiscard]] QC_DEVICE uint64_t present() const {
    return keys_where([](RowPlace at) { return at.exists(); });
  }

  [[nodiscard]] QC_DEVICE bool is_own_page_bad() const {
    return place(0).is_bad() || place(own - 1).is_bad();
  }

  // These are not present, but a query that would see one gets NaN.
  [[nodiscard]] QC_DEVICE uint64_t in_bad_pages() const {
    return keys_where([](RowPlace at) { return at.is_bad(); });
  }

  template <class T, int Rows, int Width, class Tile = SharedTile<Width>>
  [[nodiscard]] QC_DEVICE auto loader(int first) const {
    const RowPlace held = first < 32 ? place(0) : place(own - 1);
    return RowLoader<T, Rows, Width, Tile>([&](int row) -> RowPlace {
      return {__shfl_sync(~0U, held.outer, first + row), __shfl_sync(~0U, held.inner, first + row),
              held.head};
    });
  }

  template <class T, int Rows, bool Plain, int Width>
  QC_DEVICE void load(SharedTile<Width> tile, const StoredRows& rows, int first, int remainders) const {
    const auto own_rows = loader<T, Rows, Width>(first);
    Plain ? own_rows.template copy<true>(tile.from(first), rows)
          : own_rows.load(tile.from(first), rows, remainders);
  }

 private:
  template <class Holds>
  [[nodiscard]] QC_DEVICE uint64_t keys_where(Holds holds) const {
    uint64_t bits = 0;
    QC_UNROLL
    for (int i = 0; i < own; ++i) bits |= uint64_t{__ballot_sync(~0U, holds(place(i)))} << 32 * i;
    return Keys < 32 ? bits & ((1U << Keys % 32) - 1) : bits;
  }

  PageEntry entries_[own];
  int head_ = 0;
};

// By a warp: that many rows of q, from `first` on, to the same rows of a tile.
template <class T, int Rows, int Width, bool Plain = false, bool MayBeF32 = false, class Tile>
QC_DEVICE void load_queries(Tile tile, const AttentionProblem& problem, const QueryRows& rows, int first) {
  const RowLoader<T, Rows, Width, Tile> loader([&](int row) { return rows.place(problem, first + row); });
  if constexpr (MayBeF32) {
    loader.load_rounded(tile.from(first), problem.q);
  } else {
    loader.template load_plain<Plain>(tile.from(first), problem.q);
  }
}

// One part of the work of a kernel that cuts sequences into equal parts, as Batch::parts counts them.
struct PartOfHead {
  Sequence sequence;
  int kv_head;
  int index;  // within the sequence, and maybe outside it

  QC_DEVICE PartOfHead(const AttentionProblem& problem, int rows_per_token, int rows_per_part, int number,
                       bool cuts_keys = false) {
    const auto parts =
        static_cast<int>((cuts_keys ? problem.keys : problem.queries).parts(rows_per_token, rows_per_part));
    const CheckedSequences sequences(problem);
    const SequencePart part =
        (cuts_keys ? sequences.keys : sequences.queries).part(number % parts, rows_per_token, rows_per_part);
    sequence = sequences[part.batch];
    kv_head = number / parts;
    index = part.index;
  }
};

}  // namespace qc::kernels
