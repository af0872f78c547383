#pragma once

#include <kernels/common/dropout.hpp>
#include <kernels/rowwise/job.hpp>

namespace qc::utils {
using namespace kernels;

struct Dropping {
  qc_dtype dtype;
  Pieces pieces;
  Dropout dropout;
  View x, y;

  explicit Dropping(Arguments& in)
      : dtype(in.dtype("dtype")),
        pieces{in.integer("T"), in.extent("D")},
        dropout(Dropout::read(in, "p")),
        x(in.rows("x")),
        y(in.rows("y")) {}

  [[nodiscard]] Tasks tasks() const { return pieces.tasks(); }
  [[nodiscard]] static bool is_common() { return true; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Pieces::Piece piece = pieces[task];
    const auto row = hold_short(cg, piece.length,
                                [&](int column) { return cg.load(x.row(piece.row), piece.first + column); });
    const uint32_t key = dropout.key();
    row.each([&](int column, const auto& chunk) {
      // A chunk starts at a multiple of its width, so its indices share their high bits.
      const uint64_t first =
          (piece.row * pieces.length + piece.first + column) & -int64_t{ThreadGroup::width};
      cg.store(y.row(piece.row), piece.first + column,
               cg.values([&](int i) { return dropout.apply(chunk[i], key, first | i); }));
    });
  }
};

}  // namespace qc::utils
