// attention_tau_gate. A span is one head of Q or of V.
#pragma once

#include <quixicore/sdk/detail/spans/job.hpp>

namespace qc::attention {
using namespace sdk;
using namespace sdk::detail;

struct TauGate {
  qc_dtype dtype;
  int64_t tokens, max_positions;
  int32_t heads, length;
  View qkv, lin, tau, positions;
  Faults faults;

  explicit TauGate(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        max_positions(in.integer("max_pos")),
        heads(in.extent("H")),
        length(in.extent("D")),
        qkv(in.rows("qkv")),
        lin(in.view("lin")),
        tau(in.view("tau")),
        positions(in.view("positions")),
        faults(in.faults()) {}

  [[nodiscard]] Spans spans() const { return {tokens * 2 * heads, length}; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const TokenPart at(span, 2 * heads);
    const int is_value = at.part >= heads ? 1 : 0;
    const int head = at.part - is_value * heads;
    const Vector values = qkv.row(at.token, 2 * is_value, head);
    const auto row = team.hold(length, [&](int column) { return team.load(values, column); });
    const int64_t position = positions.at<int64_t>(at.token);
    const float gate = faults.check_index(position, max_positions, "positions", at.token)
                           ? tanhf(lin.row(at.token, is_value).get(head)) + tau.row(position).get(head)
                           : NAN;
    row.each([&](int column, const auto& chunk) {
      team.store(values, column, team.values([&](int i) { return chunk[i] * gate; }));
    });
  }
};

}  // namespace qc::attention
