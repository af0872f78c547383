// The dense embedding table and its gradient.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::serving {
using namespace kernels;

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

  [[nodiscard]] Tasks tasks() const { return pieces.tasks(); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Pieces::Piece piece = pieces[task];
    const int32_t id = ids.at<int32_t>(piece.row);
    const Vector entry = id >= 0 && id < vocabulary ? table.row(id) : Vector{};
    const auto row = hold_short(cg, piece.length, [&](int column) {
      return both(load_optional(cg, entry, piece.first + column),
                  load_optional(cg, add.row(piece.row), piece.first + column));
    });
    row.each([&](int column, const auto& held) {
      cg.store(out.row(piece.row), piece.first + column,
               cg.values([&](int i) { return scale * held.first[i] + held.second[i]; }));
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

  [[nodiscard]] Tasks tasks() const { return {vocabulary, 1}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& /*cg*/, int64_t id) const {
    lists[id] = {};
  }
};

struct FindOccurrences : Occurrences {
  using Occurrences::Occurrences;

  [[nodiscard]] Tasks tasks() const { return {tokens, 1}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t token) const {
    const int32_t id = ids.at<int32_t>(token);
    if (id < 0 || id >= vocabulary) return;
    const int place = cg.add_to(lists[id].count, 1);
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

  [[nodiscard]] Tasks tasks() const { return pieces.tasks(); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Pieces::Piece piece = pieces[task];
    const List list = lists[piece.row];
    const Vector row = dtable.row(piece.row);
    if (list.count == 0)
      return cg.copy(row.data + piece.first * sizeof(float), nullptr, piece.length * sizeof(float));
    const auto sums =
        hold_short(cg, piece.length, [](int /*column*/) { return Floats<ThreadGroup::width>{}; });
    int token = -1;
    QC_ROLLED
    for (int done = 0; done < list.count; ++done) {
      token = list.count <= most_listed ? next_listed(list, token) : find(cg, piece.row, token + 1);
      hold_short(cg, piece.length, [&](int column) {
        return cg.load(dy.row(token), piece.first + column);
      }).each_with(sums, [&](int /*column*/, const auto& term, auto& sum) {
        sum = cg.values([&](int i) { return sum[i] + term[i]; });
      });
    }
    sums.each([&](int column, const auto& sum) {
      cg.store_any(row, piece.first + column, cg.values([&](int i) { return scale * sum[i]; }));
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

  // The first token from `first` on that has this id. The thread group searches ever longer windows.
  template <class ThreadGroup>
  QC_HD int find(const ThreadGroup& cg, int64_t id, int first) const {
    constexpr int longest = 1 << 16;
    for (int window = 256; first < tokens; window = smaller(2 * window, longest)) {
      const int count = smaller(window, tokens - first);
      float nearest = longest;
      cg.for_each(count, [&](int i) {
        if (ids.at<int32_t>(first + i) == id) nearest = fminf(nearest, static_cast<float>(i));
      });
      nearest = cg.reduce(nearest, longest, [](float a, float b) { return fminf(a, b); });
      if (nearest < longest) return first + static_cast<int>(nearest);
      first += count;
    }
    return tokens - 1;
  }
};

}  // namespace qc::serving
