// The dense embedding table and its gradient.
#pragma once

#include <quixicore/sdk/detail/spans/job.hpp>

namespace qc::serving {
using namespace sdk;
using namespace sdk::detail;

struct EmbeddingLookup {
  qc_dtype dtype;
  Pieces pieces;
  int64_t vocabulary;
  float scale;
  View ids, table, add, out;

  explicit EmbeddingLookup(Arguments& in)
      : dtype(in.dtype("dtype")),
        pieces{in.integer("T"), in.extent("D")},
        vocabulary(in.integer("V")),
        scale(in.real("scale")),
        ids(in.view("ids")),
        table(in.rows("table")),
        add(in.rows("add")),
        out(in.rows("out")) {}

  [[nodiscard]] Spans spans() const { return pieces.spans(); }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const Pieces::Piece piece = pieces[span];
    const int32_t id = ids.at<int32_t>(piece.row);
    const Vector entry = id >= 0 && id < vocabulary ? table.row(id) : Vector{};
    const auto row = hold_short(team, piece.length, [&](int column) {
      return both(load_optional(team, entry, piece.first + column),
                  load_optional(team, add.row(piece.row), piece.first + column));
    });
    row.each([&](int column, const auto& held) {
      team.store(out.row(piece.row), piece.first + column,
                 team.values([&](int i) { return scale * held.first[i] + held.second[i]; }));
    });
  }
};

// The gradient takes three jobs. Two find where each id first and last occurs. The third adds each row's
// tokens in order, so no sum depends on timing.
struct Occurrences {
  // Both count from the far end, so that 0 means none and each only grows.
  struct Reach {
    int32_t from_end;  // of the first
    int32_t end;
  };

  int32_t tokens;
  int64_t vocabulary;
  View ids;
  Reach* reaches;

  explicit Occurrences(Arguments& in)
      : tokens(in.extent("T")),
        vocabulary(in.integer("V")),
        ids(in.view("ids")),
        reaches(in.workspace<Reach>(vocabulary)) {}
};

struct ClearOccurrences : Occurrences {
  using Occurrences::Occurrences;

  [[nodiscard]] Spans spans() const { return {vocabulary, 1}; }

  template <class Team>
  QC_HD void run(const Team& /*team*/, int64_t id) const {
    reaches[id] = {};
  }
};

struct FindOccurrences : Occurrences {
  using Occurrences::Occurrences;

  [[nodiscard]] Spans spans() const { return {tokens, 1}; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t token) const {
    const int32_t id = ids.at<int32_t>(token);
    if (id < 0 || id >= vocabulary) return;
    team.raise_to(reaches[id].from_end, static_cast<int32_t>(tokens - token));
    team.raise_to(reaches[id].end, static_cast<int32_t>(token + 1));
  }
};

struct EmbeddingGradient : Occurrences {
  qc_dtype dtype;
  Pieces pieces;
  float scale;
  View dy, dtable;

  explicit EmbeddingGradient(Arguments& in)
      : Occurrences(in),
        dtype(in.dtype("dtype")),
        pieces{vocabulary, in.extent("D")},
        scale(in.real("scale")),
        dy(in.rows("dy")),
        dtable(in.rows("dtable")) {}

  [[nodiscard]] Spans spans() const { return pieces.spans(); }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const Pieces::Piece piece = pieces[span];
    const Reach reach = reaches[piece.row];
    team.for_each(piece.length / Team::width, [&](int chunk) {
      const int column = piece.first + chunk * Team::width;
      Floats<Team::width> sums{};
      for (int token = tokens - reach.from_end; token < reach.end; ++token) {
        if (ids.at<int32_t>(token) != piece.row) continue;
        const auto term = team.load(dy.row(token), column);
        sums = team.values([&](int i) { return sums[i] + term[i]; });
      }
      team.store_any(dtable.row(piece.row), column, team.values([&](int i) { return scale * sums[i]; }));
    });
  }
};

}  // namespace qc::serving
