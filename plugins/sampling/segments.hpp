// A first job for a few long rows, which a block each would read too slowly. Many blocks find the largest
// value of each segment, and the row's own block then reads only the segments that matter.
#pragma once

#include <kernels/common/divisor.hpp>

#include "selection.hpp"

namespace qc::sampling {

struct SegmentMaxima {
  static constexpr int threads = 256;
  using Shared = NothingShared;

  static constexpr int most_rows = 128;  // More fill the GPU by themselves.
  static constexpr int shortest_row = 8192;
  static constexpr int most_tasks = 1024;  // which a large GPU runs at once
  static constexpr int most_pieces = Segments::count / (threads / 32);

  // A task is a piece of a row: some neighbouring segments.
  struct Piece {
    int row, first, count;
  };

  int32_t vocabulary;
  int32_t rows;  // 0 if the job does not pay
  int32_t pieces, per_piece;
  Divisor by_pieces;
  View logits;
  float* maxima;

  explicit SegmentMaxima(Arguments& in)
      : vocabulary(in.extent("V")),
        rows(static_cast<int32_t>(smaller<int64_t>(in.integer("R"), most_rows + 1))),
        pieces(smaller(most_tasks / larger(rows, 1), +most_pieces)),
        per_piece(ceil_div(+Segments::count, pieces)),
        logits(in.view("logits")),
        maxima(in.workspace<float>(int64_t{most_rows} * Segments::count)) {
    if (rows > most_rows || vocabulary < shortest_row) rows = 0;
    pieces = ceil_div(+Segments::count, per_piece);
    by_pieces = Divisor(pieces);
  }

  [[nodiscard]] int64_t count() const { return int64_t{rows} * pieces; }

  [[nodiscard]] QC_HD Segments of_row(int64_t row) const {
    return {rows > 0 ? maxima + row * Segments::count : nullptr, ceil_div(vocabulary, +Segments::count)};
  }

  [[nodiscard]] QC_HD Piece piece(int task) const {
    const int row = by_pieces.quotient(task), first = (task - row * pieces) * per_piece;
    return {row, first, smaller(per_piece, Segments::count - first)};
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& /*nothing*/) const {
    measure(cg, piece(static_cast<int>(task)));
  }

  // Gives the largest value that this thread's warp has seen.
  template <class ThreadGroup>
  QC_HD float measure(const ThreadGroup& cg, const Piece& own) const {
    const int length = of_row(own.row).length;
    float seen = -INFINITY;
    cg.for_each_warp(own.count, [&](const auto& warp, int i) {
      const int segment = own.first + i;
      const float largest = warp.largest_of(logits.row(own.row), segment * length,
                                            smaller(length, vocabulary - segment * length));
      if (warp.leads()) maxima[own.row * Segments::count + segment] = largest;
      seen = fmaxf(seen, largest);
    });
    return seen;
  }
};

}  // namespace qc::sampling
