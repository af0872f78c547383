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

  // The first token from `first` on that has this id, or else `end`. The team searches ever longer windows.
  template <class Team>
  QC_HD int find(const Team& team, int64_t id, int first, int end) const {
    constexpr int longest = 1 << 16;
    for (int window = 256; first < end; window = smaller(2 * window, longest)) {
      const int count = smaller(window, end - first);
      float nearest = longest;
      team.for_each(count, [&](int i) {
        if (ids.at<int32_t>(first + i) == id) nearest = fminf(nearest, static_cast<float>(i));
      });
      nearest = team.reduce(nearest, longest, [](float a, float b) { return fminf(a, b); });
      if (nearest < longest) return first + static_cast<int>(nearest);
      first += count;
    }
    return end;
  }

  // The sums stay in dtable between tokens; a thread reads back only what it wrote.
  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const Pieces::Piece piece = pieces[span];
    const Reach reach = reaches[piece.row];
    const Vector row = dtable.row(piece.row);
    const int first = tokens - reach.from_end;
    int token = first;
    do {
      const Vector gradient = token < reach.end ? dy.row(token) : Vector{};
      const int next = token < reach.end ? find(team, piece.row, token + 1, reach.end) : reach.end;
      const float factor = next == reach.end ? scale : 1.0F;
      team.for_each(piece.length / Team::width, [&](int chunk) {
        const int column = piece.first + chunk * Team::width;
        const auto term = load_optional(team, gradient, column);
        const auto sums = token == first ? Floats<Team::width>{} : team.load_any(row, column);
        team.store_any(row, column, team.values([&](int i) { return factor * (sums[i] + term[i]); }));
      });
      token = next;
    } while (token < reach.end);
  }
};

}  // namespace qc::serving
