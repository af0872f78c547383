// Moving rows to their experts and back, and permuting columns. A task is a piece of a row.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::moe {
using namespace kernels;

struct Gather {
  qc_dtype dtype;
  Pieces pieces;
  int32_t k, assignments;
  View x, sorted, xs;
  Faults faults;

  explicit Gather(Arguments& in)
      : dtype(in.dtype("dtype")),
        pieces{in.integer("C"), in.extent("K")},
        k(in.extent("k")),
        assignments(Arguments::checked_extent("T * k", int64_t{in.extent("T")} * k)),
        x(in.rows("x")),
        sorted(in.view("sorted")),
        xs(in.rows("xs")),
        faults(in.faults()) {
    in.dtype("xs_dtype");  // xs shows it
  }

  [[nodiscard]] Tasks tasks() const { return pieces.tasks(); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Pieces::Piece piece = pieces[task];
    const int assignment = sorted.at<int32_t>(piece.row);
    const bool is_padding = assignment < 0 || assignment == assignments;
    const bool exists = !is_padding && faults.check_index(assignment, assignments, "sorted", piece.row);
    if (exists && xs.dtype != dtype) {
      return cg.for_each(piece.length / ThreadGroup::width, [&](int i) {
        const int column = piece.first + i * ThreadGroup::width;
        cg.store_any(xs.row(piece.row), column, as_floats(cg, cg.load(x.row(assignment / k), column)));
      });
    }
    const int64_t offset = int64_t{piece.first} * float_bytes(xs.dtype);
    cg.copy(xs.row(piece.row).data + offset, exists ? x.row(assignment / k).data + offset : nullptr,
            piece.length * float_bytes(xs.dtype), is_padding ? 0 : invalid_byte);
  }
};

struct Finalize {
  qc_dtype dtype;
  Pieces pieces;
  int64_t rows;
  int32_t k, experts;
  View y, inverse, weights, ids, expert_scale, out;
  Faults faults;

  explicit Finalize(Arguments& in)
      : dtype(in.dtype("dtype")),
        pieces{in.integer("T"), in.extent("N")},
        rows(in.integer("C")),
        k(in.extent("k")),
        experts(in.extent("E")),
        y(in.rows("y")),
        inverse(in.view("inverse")),
        weights(in.view("weights")),
        ids(in.view("ids")),
        expert_scale(in.view("expert_scale")),
        out(in.rows("out")),
        faults(in.faults()) {
    in.dtype("out_dtype");  // out shows it
  }

  // A thread for each chunk.
  [[nodiscard]] Tasks tasks() const { return {pieces.tasks().count, 4 * pieces.tasks().length}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Pieces::Piece piece = pieces[task];
    cg.for_each(piece.length / ThreadGroup::width, [&](int i) {
      const int column = piece.first + i * ThreadGroup::width;
      Floats<ThreadGroup::width> sums{};
      for (int first = 0; first < k; first += at_once) add_choices(cg, piece.row, first, column, sums);
      cg.store_any(out.row(piece.row), column, sums);
    });
  }

 private:
  static constexpr int at_once = 8;

  // With few tokens this waits for its instructions, so the usual path is kept short.
  template <class ThreadGroup>
  QC_HD void add_choices(const ThreadGroup& cg, int64_t token, int first, int column,
                         Floats<ThreadGroup::width>& sums) const {
    const int64_t assignment = token * k + first;
    const int count = k - first;
    int from[at_once], id[at_once];
    float by[at_once];
    const auto load = [&]<class T>(T(&to)[at_once], const View& view, const char* at, auto otherwise) {
      QC_UNROLL
      for (int j = 0; j < at_once; ++j)
        to[j] = view.present() && j < count ? reinterpret_cast<const T*>(at)[j] : otherwise(j);
    };
    load(from, inverse, inverse.data + 4 * assignment,
         [&](int j) { return static_cast<int>(assignment) + j; });
    load(by, weights, weights.row(token).data + 4 * first, [](int /*j*/) { return 1.0F; });
    load(id, ids, ids.row(token).data + 4 * first, [&](int j) { return j < count ? 0 : -1; });

    typename ThreadGroup::Chunk chunks[at_once] = {};
    bool is_usual = !expert_scale.present();
    QC_UNROLL
    for (int j = 0; j < at_once; ++j) {
      const bool is_left_out = (from[j] | id[j]) < 0;
      if (is_left_out) by[j] = 0;
      if (!is_left_out && from[j] < rows) chunks[j] = cg.load(y.row(from[j]), column);
      is_usual = is_usual && (is_left_out || from[j] < rows);
    }
    QC_UNROLL
    for (int j = 0; j < at_once && !is_usual; ++j) {
      if ((from[j] | id[j]) >= 0) by[j] *= checked_scale(token, assignment + j, from[j], id[j]);
    }
    QC_UNROLL
    for (int j = 0; j < at_once; ++j)
      sums = cg.values([&](int i) { return fmaf(by[j], chunks[j][i], sums[i]); });
  }

  [[nodiscard]] QC_HD float checked_scale(int64_t token, int64_t assignment, int from, int id) const {
    if (expert_scale.present() && !faults.check_index(id, experts, "ids", token)) return NAN;
    if (!faults.check_index(from, rows, "inverse", assignment)) return NAN;
    return expert_scale.present() ? expert_scale.at<float>(id) : 1;
  }
};

// Finds a perm that repeats or leaves out a column. Each column's last holder signs for it, and the rest
// notice.
struct Permutation {
  int32_t length;
  View perm;
  int32_t* holders;
  int32_t* is_spoilt;
  Faults faults;

  explicit Permutation(Arguments& in)
      : length(in.extent("K")),
        perm(in.view("perm")),
        holders(in.workspace<int32_t>(length)),
        is_spoilt(in.workspace<int32_t>(1)),
        faults(in.faults()) {}
};

struct SignColumns : Permutation {
  using Permutation::Permutation;

  [[nodiscard]] Tasks tasks() const { return {1, length}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t /*task*/) const {
    cg.for_each(length, [&](int c) { holders[c] = -1; });
    cg.sync();
    cg.for_each(length, [&](int c) {
      if (faults.check_index(perm.at<int32_t>(c), length, "perm", c))
        cg.raise_to(holders[perm.at<int32_t>(c)], c);
    });
    cg.sync();
    const bool found = cg.any_of(length, [&](int c) {
      const int from = perm.at<int32_t>(c);
      return from < 0 || from >= length || !faults.check(holders[from] == c, QC_FAULT_INDEX, "perm", c, from);
    });
    if (cg.leads()) *is_spoilt = found ? 1 : 0;
  }
};

struct PermuteColumns : Permutation {
  Pieces pieces;
  bool is_wide;
  View x, y;

  explicit PermuteColumns(Arguments& in)
      : Permutation(in),
        pieces{in.integer("R"), length},
        is_wide(in.dtype("dtype") == QC_F32),
        x(in.view("x")),
        y(in.view("y")) {}

  [[nodiscard]] Tasks tasks() const { return pieces.tasks(); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Pieces::Piece piece = pieces[task];
    if (*is_spoilt != 0)
      return cg.for_each(piece.length, [&](int i) { y.row(piece.row).put(piece.first + i, NAN); });
    cg.for_each(piece.length, [&](int i) {
      const int from = perm.at<int32_t>(piece.first + i);
      if (is_wide) y.at<uint32_t>(piece.row, piece.first + i) = x.at<uint32_t>(piece.row, from);
      if (!is_wide) y.at<uint16_t>(piece.row, piece.first + i) = x.at<uint16_t>(piece.row, from);
    });
  }
};

}  // namespace qc::moe
