// attention_tau_gate. A task is one head of Q or of V.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::attention {
using namespace kernels;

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

  [[nodiscard]] Tasks tasks() const { return {tokens * 2 * heads, length}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, 2 * heads);
    const int is_value = at.part >= heads ? 1 : 0;
    const int head = at.part - is_value * heads;
    const Vector values = qkv.row(at.token, 2 * is_value, head);
    const auto row = cg.hold(length, [&](int column) { return cg.load(values, column); });
    const int64_t position = positions.at<int64_t>(at.token);
    const float gate = faults.check_index(position, max_positions, "positions", at.token)
                           ? tanhf(lin.row(at.token, is_value).get(head)) + tau.row(position).get(head)
                           : NAN;
    row.each([&](int column, const auto& chunk) {
      cg.store(values, column, cg.values([&](int i) { return chunk[i] * gate; }));
    });
  }
};

}  // namespace qc::attention
