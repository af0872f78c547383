// qk_norm_rope. A span is a few heads of a token.
#pragma once

#include <quixicore/sdk/detail/spans/rotary.hpp>

#include "moments.hpp"

namespace qc::norms {

struct NormaliseAndRotate : Heads {
  static constexpr bool needs_many_registers = true;

  HeadNorm norm;

  explicit NormaliseAndRotate(Arguments& in)
      : Heads(in), norm{true, in.rows("weight"), in.real("eps"), in.real("weight_offset")} {}

  [[nodiscard]] bool is_common() const { return rotary.is_common(length); }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const Some some = heads_of(span);
    if constexpr (Team::is_common) {
      share_heads(team, some.first, some.count, [&](const Team& part, int first, int count) {
        turn_pairs(part, {some.token, first, count}, part.rank * Team::width, norm);
      });
    } else {
      QC_ROLLED
      for (int head = some.first; head < some.first + some.count; ++head) {
        rotary.apply(team, x.row(some.token, head), length, some.token, norm)
            .each(
                [&](int column, const auto& values) { team.store(y.row(some.token, head), column, values); });
      }
    }
  }
};

}  // namespace qc::norms
