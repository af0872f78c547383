// merge_attn_states. A task is one head of one token.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::attention {
using namespace kernels;

struct MergeStates {
  qc_dtype dtype;
  int64_t tokens, prefix_tokens;
  int32_t heads, length;
  View o_a, o_b, lse_a, lse_b, out_scale, o, lse;
  Faults faults;

  explicit MergeStates(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        prefix_tokens(in.integer("prefix_tokens", INT64_MAX)),
        heads(in.extent("H")),
        length(in.extent("D")),
        o_a(in.rows("o_a")),
        o_b(in.rows("o_b")),
        lse_a(in.view("lse_a")),
        lse_b(in.view("lse_b")),
        out_scale(in.view("out_scale")),
        o(in.rows("o")),
        lse(in.view("lse")),
        faults(in.faults()) {}

  [[nodiscard]] Tasks tasks() const { return {tokens * heads, length}; }
  [[nodiscard]] bool is_common() const { return !out_scale.present(); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, heads);
    const auto row = cg.hold(length, [&](int column) {
      return both(cg.load(o_a.row(at.token, at.part), column), cg.load(o_b.row(at.token, at.part), column));
    });
    const float of_a = at.token < prefix_tokens ? log_mass(lse_a, at) : -INFINITY;
    const float of_b = log_mass(lse_b, at);
    const float base = of_a == -INFINITY && of_b == -INFINITY ? 0 : fmaxf(of_a, of_b);
    const float mass_a = expf(of_a - base);
    const float mass_b = expf(of_b - base);
    const float share_a = mass_a / (mass_a + mass_b);
    const float share_b = mass_b / (mass_a + mass_b);
    const float scale = out_scale.present() ? faults.scale_or_nan(out_scale.at<float>(), "out_scale", 0) : 1;
    row.each([&](int column, const auto& held) {
      store(cg, o.row(at.token, at.part), column, scale, cg.values([&](int i) {
        return (of_a == -INFINITY ? 0 : share_a * held.first[i]) +
               (of_b == -INFINITY ? 0 : share_b * held.second[i]);
      }));
    });
    cg.sync();  // lse may be one of the inputs.
    if (cg.leads() && lse.present()) lse.at<float>(at.token, at.part) = base + logf(mass_a + mass_b);
  }

 private:
  // Some kernels mark an empty side with +inf.
  QC_HD static float log_mass(const View& side, TokenPart at) {
    const float value = side.at<float>(at.token, at.part);
    return value == INFINITY ? -INFINITY : value;
  }

  template <class ThreadGroup, class Values>
  QC_HD void store(const ThreadGroup& cg, Vector to, int column, float scale, const Values& values) const {
    if (!out_scale.present()) return cg.store(to, column, values);
    cg.encoder({QC_E4M3, false, false, 0}, scale).store(to.data, column, values);
  }
};

}  // namespace qc::attention
