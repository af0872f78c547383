// qk_norm_rope. A span is a head.
#pragma once

#include <quixicore/sdk/detail/spans/rotary.hpp>

#include "moments.hpp"

namespace qc::norms {

struct NormaliseAndRotate : Heads {
  static constexpr bool needs_many_registers = true;

  HeadNorm norm;

  explicit NormaliseAndRotate(Arguments& in)
      : Heads(in), norm{true, in.rows("weight"), in.real("eps"), in.real("weight_offset")} {}

  [[nodiscard]] Spans spans() const { return {tokens * heads, length}; }
  [[nodiscard]] bool is_common() const { return rotary.is_common(length); }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const TokenPart at(span, heads);
    if (!rotary.has_position(at.token)) return;
    rotary.apply(team, x.row(at.token, at.part), length, at.token, norm)
        .each([&](int column, const auto& values) { team.store(y.row(at.token, at.part), column, values); });
  }
};

}  // namespace qc::norms
