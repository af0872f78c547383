// Where the keys of one tile are. Every lane of a warp makes these, and calls their functions.
#pragma once

#include <quixicore/sdk/detail/attention/softmax.cuh>

namespace qc::sdk::detail {

// Plain rows, one after another.
template <int Keys>
class DenseKeys {
 public:
  QC_DEVICE DenseKeys(const AttentionProblem& /*problem*/, const QueryRows& rows, int first, int end)
      : first_{rows.sequence.batch, rows.sequence.keys.first + first, rows.kv_head}, count_(end - first) {}

  [[nodiscard]] QC_DEVICE uint64_t present() const { return ~uint64_t{0}; }

  // That many rows of the tile, from `first` on.
  template <class T, int Rows, int Width>
  QC_DEVICE void load(SharedTile<Width> tile, const StoredRows& rows, int first) const {
    RowLoader<T, Rows, Width>([&](int row) -> RowPlace {
      return {first + row < count_ ? first_.outer : -1, first_.inner + first + row, first_.head};
    }).load_plain(tile.from(first), rows);
  }

 private:
  RowPlace first_;
  int count_;
};

// Rows in any format, and in pages if the problem has them. A lane looks up one or two.
template <int Keys>
class CachedKeys {
  static constexpr int own = ceil_div(Keys, 32);

 public:
  QC_DEVICE CachedKeys(const AttentionProblem& problem, const QueryRows& rows, int first, int end) {
    QC_UNROLL
    for (int i = 0; i < own; ++i) {
      const int key = 32 * i + lane_index();
      places_[i] = {-1, 0, rows.kv_head};
      if (key < smaller(Keys, end - first))
        places_[i] = problem.key_place(rows.sequence, rows.kv_head, first + key);
    }
  }

  [[nodiscard]] QC_DEVICE uint64_t present() const {
    uint64_t bits = 0;
    QC_UNROLL
    for (int i = 0; i < own; ++i) bits |= uint64_t{__ballot_sync(~0U, places_[i].exists())} << 32 * i;
    return bits;
  }

  QC_DEVICE void prefetch(const AttentionProblem& problem) const {
    const RowPlace place{__shfl_sync(~0U, places_[0].outer, lane_index() % 16),
                         __shfl_sync(~0U, places_[0].inner, lane_index() % 16), places_[0].head};
    if (!place.exists()) return;
    const char* row = lane_index() < 16 ? problem.k.row(place).data : problem.v.row(place).data;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row));
    if (problem.k.format == KvFormat::plain) asm volatile("prefetch.global.L2 [%0];" ::"l"(row + 128));
  }

  template <class T, int Rows, int Width, class Tile = SharedTile<Width>>
  [[nodiscard]] QC_DEVICE auto loader(int first) const {
    const RowPlace held = first < 32 ? places_[0] : places_[own - 1];
    return RowLoader<T, Rows, Width, Tile>([&](int row) -> RowPlace {
      return {__shfl_sync(~0U, held.outer, first + row), __shfl_sync(~0U, held.inner, first + row),
              held.head};
    });
  }

  template <class T, int Rows, int Width>
  QC_DEVICE void load(SharedTile<Width> tile, const StoredRows& rows, int first) const {
    loader<T, Rows, Width>(first).load(tile.from(first), rows);
  }

 private:
  RowPlace places_[own];
};

// By a warp: that many rows of a tensor that is laid out as q is, from `first` on.
template <class T, int Rows, int Width>
QC_DEVICE void load_queries(SharedTile<Width> tile, const AttentionProblem& problem, const StoredRows& tensor,
                            const QueryRows& rows, int first) {
  RowLoader<T, Rows, Width>([&](int row) {
    return rows.place(problem, first + row);
  }).load_plain(tile.from(first), tensor);
}

// One part of the work of a kernel that cuts sequences into equal parts, as Batch::parts counts them.
struct PartOfHead {
  Sequence sequence;
  int kv_head;
  int index;  // within the sequence, and maybe outside it

  QC_DEVICE PartOfHead(const AttentionProblem& problem, const Batch& cut, int rows_per_token,
                       int rows_per_part, int number) {
    const auto parts = static_cast<int>(cut.parts(rows_per_token, rows_per_part));
    // A search may pass over wrong offsets, so each sequence is also checked by one part.
    if (cut.offsets.present() && number < cut.count) static_cast<void>(problem.sequence(number));
    const SequencePart part = cut.part(number % parts, rows_per_token, rows_per_part);
    sequence = problem.sequence(part.batch);
    kv_head = number / parts;
    index = part.index;
  }
};

}  // namespace qc::sdk::detail
