// Rotary position embedding of one head, with an RMS norm before it if wanted.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::kernels {

// A task is this many heads of a token, so that a thread's angles serve several.
inline constexpr int task_heads = 4;

// Calls body(cg, first, count) for a task's heads. When rows are few, each quarter of a common thread group
// takes one.
template <class ThreadGroup, class Body>
QC_HD void share_heads(const ThreadGroup& cg, int first, int count, Body body) {
  if constexpr (ThreadGroup::held == 1) {
    const int size = cg.size / task_heads;
    if (cg.rank / size < count) body(ThreadGroup({size, cg.rank & (size - 1)}), first + cg.rank / size, 1);
  } else {
    body(cg, first, count);
  }
}

struct HeadNorm {
  bool wanted = false;
  View weight;  // may be left out
  float eps = 0;
  float weight_offset = 0;

  // One that is wanted if it has that weight.
  static HeadNorm read(Arguments& in, const char* weight_name) {
    const View weight = in.rows(weight_name);
    return {weight.present(), weight, in.real("eps"), in.real("weight_offset")};
  }

  // What multiplies each value beside its weight, from the sum of the squares.
  [[nodiscard]] QC_HD float gain(float squares, int length) const {
    return 1 / sqrtf(squares / static_cast<float>(length) + eps);
  }

  template <class ThreadGroup, class Values>
  QC_HD auto apply(const ThreadGroup& cg, const Values& x, int column, float gain) const {
    if (!weight.present()) return cg.values([&](int i) { return x[i] * gain; });
    return weighted(cg, x, gain, cg.load(weight.row(), column));
  }

  template <class ThreadGroup, class Values, class Weights>
  QC_HD auto weighted(const ThreadGroup& cg, const Values& x, float gain, const Weights& weights) const {
    return cg.values([&](int i) { return x[i] * gain * (weights[i] + weight_offset); });
  }
};

// Turns the pairs that two chunks hold. The products are fused by hand, so that all kernels give the same
// bits.
template <bool Interleaved, class ThreadGroup, class Values>
QC_HD Both<Values> turn_chunks(const ThreadGroup& /*cg*/, const Both<Values>& given,
                               const Both<Values>& angles) {
  constexpr int chunk = ThreadGroup::width;
  const auto value = [](auto& two, int pair, int member) -> auto& {
    const int at = Interleaved ? 2 * pair + member : pair + member * chunk;
    return (at < chunk ? two.first : two.second).of[at % chunk];
  };
  Both<Values> turned;
  QC_UNROLL
  for (int i = 0; i < chunk; ++i) {
    const float a = value(given, i, 0), b = value(given, i, 1);
    value(turned, i, 0) = fmaf(a, angles.first[i], -(b * angles.second[i]));
    value(turned, i, 1) = fmaf(b, angles.first[i], a * angles.second[i]);
  }
  return turned;
}

// Where a token's angles come from: here, all from its one position.
struct OneAxis {
  OneAxis() = default;
  explicit OneAxis(Arguments& /*in*/) {}

  template <class Table>
  [[nodiscard]] QC_HD bool has_position(const Table& rotary, int64_t token) const {
    return rotary.has_position(token);
  }

  // The cosines and sines of a chunk of pairs.
  template <class ThreadGroup, class Table>
  QC_HD auto angles(const ThreadGroup& cg, const Table& rotary, int64_t token, int pair) const {
    const Vector row = rotary.template angles_of<ThreadGroup>(token);
    return both(cg.load_any(row, pair), cg.load_any(row, rotary.width / 2 + pair));
  }
};

// With `MayLackPositions`, a token's place is its position unless it is given one.
template <bool MayLackPositions>
struct RotaryOf {
  View positions, cos_sin;
  int64_t max_positions = 0;
  int32_t width = 0;
  int32_t offset = 0;
  bool interleaved = true;
  Faults faults;

  RotaryOf() = default;

  // For a whole head of that width, in interleaved pairs.
  RotaryOf(Arguments& in, int32_t head_width)
      : positions(in.view("positions")),
        cos_sin(in.rows("cos_sin")),
        max_positions(in.integer("max_pos")),
        width(head_width),
        faults(in.faults()) {}

  explicit RotaryOf(Arguments& in) : RotaryOf(in, in.extent("R")) {
    offset = in.extent("rotary_offset");
    interleaved = in.flag("interleaved");
    in.need_whole_chunks(offset | (interleaved ? width : width / 2));
  }

  [[nodiscard]] bool is_common(int length) const {
    return offset == 0 && width == length && width <= 512 && width % (2 * chunk_length) == 0 &&
           cos_sin.dtype == QC_F32;
  }

  [[nodiscard]] QC_HD int64_t position(int64_t token) const {
    return !MayLackPositions || positions.present() ? positions.at<int64_t>(token) : token;
  }

  [[nodiscard]] QC_HD bool has_position(int64_t token) const {
    return faults.check_index(position(token), max_positions, "positions", token);
  }

  // A row of the head's new values, which are all NaN without a position. A head fits its thread group's
  // registers, so x may then be overwritten.
  template <class ThreadGroup>
  QC_HD auto apply(const ThreadGroup& cg, Vector x, int length, int64_t token, const HeadNorm& norm) const {
    const Vector angles = angles_of<ThreadGroup>(token);
    const auto pairs = hold_short(cg, length, [this, &cg, x](int column) {
      return both(cg.load(x, column), cg.load(x, partner(column, ThreadGroup::width)));
    });
    float gain = 1;
    if (norm.wanted)
      gain =
          norm.gain(pairs.sum([](const auto& pair, int i) { return pair.first[i] * pair.first[i]; }), length);
    const int end = has_position(token) ? offset + width : -1;
    if (end < 0) gain = NAN;
    auto turned = pairs.map([this, &cg, &norm, angles, gain, end](int column, const auto& pair) {
      const auto own = norm.apply(cg, pair.first, column, gain);
      if (column < offset || column >= end) return own;
      const auto other = norm.apply(cg, pair.second, partner(column, ThreadGroup::width), gain);
      return interleaved ? turn_neighbours(cg, own, other, angles, column - offset)
                         : turn_halves(cg, own, other, angles, column - offset);
    });
    cg.sync();
    return turned;
  }

  // One thread's part of `count` heads: the pairs from `pair` on, if there are so many. It has both values of
  // each, and so may write in place. With a norm the thread group must cover a head, all of which turns.
  template <class ThreadGroup, class HeadOf, class Store, class Axes = OneAxis>
  QC_HD void turn_pairs(const ThreadGroup& cg, int64_t token, int count, int pair, const HeadNorm& norm,
                        HeadOf head_of, Store store, Axes axes = {}) const {
    constexpr int chunk = ThreadGroup::width;
    const bool exists = pair < width / 2;
    if (!exists) pair = 0;
    const int low = offset + (interleaved ? 2 * pair : pair);
    const int high = low + (interleaved ? chunk : width / 2);
    Both<typename ThreadGroup::Chunk> held[ThreadGroup::held];
    QC_UNROLL
    for (int h = 0; h < ThreadGroup::held; ++h) {
      const Vector head = head_of(smaller(h, count - 1));
      held[h] = {cg.load(head, low), cg.load(head, high)};
    }
    if (!axes.has_position(*this, token)) {
      QC_ROLLED
      for (int i = 0; exists && i < 2 * count; ++i) store(i / 2, i % 2 == 0 ? low : high, invalid_values(cg));
      return;
    }
    const auto angles = axes.angles(cg, *this, token, pair);
    const auto turn_heads = [&](auto is_interleaved) {
      QC_UNROLL
      for (int h = 0; h < ThreadGroup::held; ++h) {
        if (h >= count) break;
        const float gain = gain_of(cg, norm, held[h], exists);
        const auto turned = turn_chunks<decltype(is_interleaved)::value>(
            cg, both(norm.apply(cg, held[h].first, low, gain), norm.apply(cg, held[h].second, high, gain)),
            angles);
        if (!exists) continue;
        store(h, low, turned.first);
        store(h, high, turned.second);
      }
    };
    interleaved ? turn_heads(std::true_type{}) : turn_heads(std::false_type{});
  }

  template <class ThreadGroup>
  [[nodiscard]] QC_HD Vector angles_of(int64_t token) const {
    return {cos_sin.row(position(token)).data, ThreadGroup::is_common ? QC_F32 : cos_sin.dtype};
  }

  template <class ThreadGroup, class Held>
  QC_HD float gain_of(const ThreadGroup& cg, const HeadNorm& norm, const Held& held, bool exists) const {
    if constexpr (ThreadGroup::is_common) {
      if (norm.wanted) {
        float squares = 0;
        QC_UNROLL
        for (int i = 0; i < ThreadGroup::width; ++i)
          squares = fmaf(held.first[i], held.first[i], fmaf(held.second[i], held.second[i], squares));
        return norm.gain(cg.reduce(exists ? squares : 0, 0, [](float a, float b) { return a + b; }), width);
      }
    }
    return 1;
  }

 private:
  // The chunk that holds the other values of this one's pairs.
  [[nodiscard]] QC_HD int partner(int column, int chunk_width) const {
    const int at = column - offset;
    if (at < 0 || at >= width) return column;
    if (interleaved) return chunk_width > 1 ? column : offset + (at ^ 1);
    return at < width / 2 ? column + width / 2 : column - width / 2;
  }

  template <class ThreadGroup, class Values>
  QC_HD Values turn_halves(const ThreadGroup& cg, const Values& own, const Values& other, Vector angles,
                           int at) const {
    const bool is_first = at < width / 2;
    const int pair = is_first ? at : at - width / 2;
    const Values cosines = cg.load_any(angles, pair);
    const Values sines = cg.load_any(angles, width / 2 + pair);
    return cg.values(
        [&](int i) { return own[i] * cosines[i] + (is_first ? -other[i] : other[i]) * sines[i]; });
  }

  template <class ThreadGroup, class Values>
  QC_HD Values turn_neighbours(const ThreadGroup& cg, const Values& own, const Values& other, Vector angles,
                               int at) const {
    return cg.values([&](int i) {
      const int pair = at / 2 + i / 2;
      const float neighbour = other[(i ^ 1) % ThreadGroup::width];
      return own[i] * angles.get(pair) +
             ((at + i) % 2 == 0 ? -neighbour : neighbour) * angles.get(width / 2 + pair);
    });
  }
};

using Rotary = RotaryOf<false>;

// The arguments of an operation that rotates every head of x into y.
struct Heads {
  qc_dtype dtype;
  int64_t tokens;
  int32_t heads, length;
  View x, y;
  Rotary rotary;

  explicit Heads(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        heads(in.extent("H")),
        length(in.extent("D")),
        x(in.rows("x")),
        y(in.rows("y")),
        rotary(in) {}

  // A thread for each chunk of angles.
  [[nodiscard]] Tasks tasks() const { return {tokens * ceil_div(heads, task_heads), 2 * int64_t{length}}; }

  struct Some {
    int64_t token;
    int first, count;
  };

  [[nodiscard]] QC_HD Some heads_of(int64_t task) const {
    const TokenPart at(task, ceil_div(heads, task_heads));
    return {at.token, at.part * task_heads, smaller(heads - at.part * task_heads, +task_heads)};
  }

  template <class ThreadGroup, class Axes = OneAxis>
  QC_HD void turn_pairs(const ThreadGroup& cg, Some some, int pair, const HeadNorm& norm,
                        Axes axes = {}) const {
    rotary.turn_pairs(
        cg, some.token, some.count, pair, norm, [&](int h) { return x.row(some.token, some.first + h); },
        [&](int h, int column, const auto& values) {
          cg.store(y.row(some.token, some.first + h), column, values);
        },
        axes);
  }
};

}  // namespace qc::kernels
