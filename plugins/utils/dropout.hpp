#pragma once

#include <quixicore/sdk/detail/dropout.hpp>
#include <quixicore/sdk/detail/spans/job.hpp>

namespace qc::utils {
using namespace sdk;
using namespace sdk::detail;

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

  [[nodiscard]] Spans spans() const { return pieces.spans(); }
  [[nodiscard]] static bool is_common() { return true; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const Pieces::Piece piece = pieces[span];
    const auto row = hold_short(
        team, piece.length, [&](int column) { return team.load(x.row(piece.row), piece.first + column); });
    const uint32_t key = dropout.key();
    row.each([&](int column, const auto& chunk) {
      // A chunk starts at a multiple of its width, so its indices share their high bits.
      const uint64_t first = (piece.row * pieces.length + piece.first + column) & -int64_t{Team::width};
      team.store(y.row(piece.row), piece.first + column,
                 team.values([&](int i) { return dropout.apply(chunk[i], key, first | i); }));
    });
  }
};

}  // namespace qc::utils
