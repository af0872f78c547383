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

// The gradient takes three jobs. Two count and list where each id occurs. The third adds each row's tokens
// in order, so no sum depends on timing.
struct Occurrences {
  static constexpr int most_listed = 7;

  struct alignas(16) List {
    int32_t count;
    int32_t tokens[most_listed];  // in any order
  };

  int32_t tokens;
  int64_t vocabulary;
  View ids;
  List* lists;

  explicit Occurrences(Arguments& in)
      : tokens(in.extent("T")),
        vocabulary(in.integer("V")),
        ids(in.view("ids")),
        lists(in.workspace<List>(vocabulary)) {}
};

struct ClearOccurrences : Occurrences {
  using Occurrences::Occurrences;

  [[nodiscard]] Spans spans() const { return {vocabulary, 1}; }

  template <class Team>
  QC_HD void run(const Team& /*team*/, int64_t id) const {
    lists[id] = {};
  }
};

struct FindOccurrences : Occurrences {
  using Occurrences::Occurrences;

  [[nodiscard]] Spans spans() const { return {tokens, 1}; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t token) const {
    const int32_t id = ids.at<int32_t>(token);
    if (id < 0 || id >= vocabulary) return;
    const int place = team.add_to(lists[id].count, 1);
    if (place < most_listed) lists[id].tokens[place] = static_cast<int32_t>(token);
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
    const List list = lists[piece.row];
    const Vector row = dtable.row(piece.row);
    if (list.count == 0)
      return team.copy(row.data + piece.first * sizeof(float), nullptr, piece.length * sizeof(float));
    const auto sums = hold_short(team, piece.length, [](int /*column*/) { return Floats<Team::width>{}; });
    int token = -1;
    QC_ROLLED
    for (int done = 0; done < list.count; ++done) {
      token = list.count <= most_listed ? next_listed(list, token) : find(team, piece.row, token + 1);
      hold_short(team, piece.length, [&](int column) {
        return team.load(dy.row(token), piece.first + column);
      }).each_with(sums, [&](int /*column*/, const auto& term, auto& sum) {
        sum = team.values([&](int i) { return sum[i] + term[i]; });
      });
    }
    sums.each([&](int column, const auto& sum) {
      team.store_any(row, piece.first + column, team.values([&](int i) { return scale * sum[i]; }));
    });
  }

 private:
  [[nodiscard]] QC_HD int next_listed(const List& list, int after) const {
    int next = tokens - 1;
    QC_UNROLL
    for (int i = 0; i < most_listed; ++i) {
      if (i < list.count && list.tokens[i] > after) next = smaller(next, list.tokens[i]);
    }
    return next;
  }

  // The first token from `first` on that has this id. The team searches ever longer windows.
  template <class Team>
  QC_HD int find(const Team& team, int64_t id, int first) const {
    constexpr int longest = 1 << 16;
    for (int window = 256; first < tokens; window = smaller(2 * window, longest)) {
      const int count = smaller(window, tokens - first);
      float nearest = longest;
      team.for_each(count, [&](int i) {
        if (ids.at<int32_t>(first + i) == id) nearest = fminf(nearest, static_cast<float>(i));
      });
      nearest = team.reduce(nearest, longest, [](float a, float b) { return fminf(a, b); });
      if (nearest < longest) return first + static_cast<int>(nearest);
      first += count;
    }
    return tokens - 1;
  }
};

}  // namespace qc::serving
