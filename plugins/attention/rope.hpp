// rope. A span is a few heads of a token.
#pragma once

#include <quixicore/sdk/detail/spans/rotary.hpp>

namespace qc::attention {
using namespace sdk;
using namespace sdk::detail;

struct Rope : Heads {
  explicit Rope(Arguments& in) : Heads(in) { in.need_whole_chunks(rotary.width / 2); }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const Some some = heads_of(span);
    team.for_each(rotary.width / 2 / Team::width,
                  [&](int i) { turn_pairs(team, some, i * Team::width, {}); });
    if (rotary.width == length) return;
    const bool has_position = rotary.has_position(some.token);
    const int unturned = (length - rotary.width) / Team::width;
    team.for_each(some.count * unturned, [&](int i) {
      const int head = some.first + i / unturned;
      const int place = i % unturned * Team::width;
      const int column = place < rotary.offset ? place : place + rotary.width;
      if (!has_position) return team.store(y.row(some.token, head), column, invalid_values(team));
      team.store(y.row(some.token, head), column, team.load(x.row(some.token, head), column));
    });
  }
};

}  // namespace qc::attention
