// rope and mrope. A task is a few heads of a token.
#pragma once

#include <kernels/rowwise/rotary.hpp>

namespace qc::attention {
using namespace kernels;

// A token has a position in time, height and width, and each pair turns by one of them.
struct ThreeAxes {
  int32_t height_pairs, width_pairs;
  bool take_turns;

  explicit ThreeAxes(Arguments& in)
      : height_pairs(in.extent("height_pairs")),
        width_pairs(in.extent("width_pairs")),
        take_turns(in.word("axes") == "alternating") {}

  [[nodiscard]] QC_HD int axis_of(int pair, int pairs) const {
    if (take_turns) return pair / 3 < (pair % 3 == 1 ? height_pairs : width_pairs) ? pair % 3 : 0;
    if (pair >= pairs - width_pairs) return 2;
    return pair >= pairs - width_pairs - height_pairs ? 1 : 0;
  }

  [[nodiscard]] QC_HD static bool has_position(const Rotary& rotary, int64_t token) {
    bool all = true;
    for (int axis = 0; axis < 3; ++axis) {
      all = all && rotary.faults.check_index(rotary.positions.at<int64_t>(axis, token), rotary.max_positions,
                                             "positions", axis);
    }
    return all;
  }

  template <class ThreadGroup>
  QC_HD auto angles(const ThreadGroup& cg, const Rotary& rotary, int64_t token, int pair) const {
    const int pairs = rotary.width / 2;
    const auto row = [&](int i) {
      return rotary.cos_sin.row(rotary.positions.at<int64_t>(axis_of(pair + i, pairs), token));
    };
    return both(cg.values([&](int i) { return row(i).get(pair + i); }),
                cg.values([&](int i) { return row(i).get(pairs + pair + i); }));
  }
};

template <class Axes>
struct Rope : Heads {
  Axes axes;

  explicit Rope(Arguments& in) : Heads(in), axes(in) { in.need_whole_chunks(rotary.width / 2); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Some some = heads_of(task);
    cg.for_each(rotary.width / 2 / ThreadGroup::width,
                [&](int i) { turn_pairs(cg, some, i * ThreadGroup::width, {}, axes); });
    if (rotary.width == length) return;
    const bool has_position = axes.has_position(rotary, some.token);
    const int unturned = (length - rotary.width) / ThreadGroup::width;
    cg.for_each(some.count * unturned, [&](int i) {
      const int head = some.first + i / unturned;
      const int place = i % unturned * ThreadGroup::width;
      const int column = place < rotary.offset ? place : place + rotary.width;
      if (!has_position) return cg.store(y.row(some.token, head), column, invalid_values(cg));
      cg.store(y.row(some.token, head), column, cg.load(x.row(some.token, head), column));
    });
  }
};

}  // namespace qc::attention
