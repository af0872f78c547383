// rope. A task is a few heads of a token.
#pragma once

#include <kernels/rowwise/rotary.hpp>

namespace qc::attention {
using namespace kernels;

struct Rope : Heads {
  explicit Rope(Arguments& in) : Heads(in) { in.need_whole_chunks(rotary.width / 2); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Some some = heads_of(task);
    cg.for_each(rotary.width / 2 / ThreadGroup::width,
                [&](int i) { turn_pairs(cg, some, i * ThreadGroup::width, {}); });
    if (rotary.width == length) return;
    const bool has_position = rotary.has_position(some.token);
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
