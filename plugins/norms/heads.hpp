// qk_norm_rope. A task is a few heads of a token.
#pragma once

#include <kernels/rowwise/rotary.hpp>

#include "moments.hpp"

namespace qc::norms {

struct NormaliseAndRotate : Heads {
  static constexpr bool needs_many_registers = true;

  HeadNorm norm;

  explicit NormaliseAndRotate(Arguments& in)
      : Heads(in), norm{true, in.rows("weight"), in.real("eps"), in.real("weight_offset")} {}

  [[nodiscard]] bool is_common() const { return rotary.is_common(length); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Some some = heads_of(task);
    if constexpr (ThreadGroup::is_common) {
      share_heads(cg, some.first, some.count, [&](const ThreadGroup& part, int first, int count) {
        turn_pairs(part, {some.token, first, count}, part.rank * ThreadGroup::width, norm);
      });
    } else {
      QC_ROLLED
      for (int head = some.first; head < some.first + some.count; ++head) {
        rotary.apply(cg, x.row(some.token, head), length, some.token, norm)
            .each([&](int column, const auto& values) { cg.store(y.row(some.token, head), column, values); });
      }
    }
  }
};

}  // namespace qc::norms
