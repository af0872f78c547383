// The arguments of attention and of its backward pass.
#pragma once

#include <kernels/attention/stray_rows.hpp>

namespace qc::attention {
using namespace kernels;

inline AttentionProblem read_inputs(Arguments& in) {
  AttentionProblem problem(in);
  const int32_t length = read_unpaged(in, problem);
  problem.k = {by_sequence(in.view("k"), problem.keys), length};
  problem.v = {by_sequence(in.view("v"), problem.keys), length};
  return problem;
}

inline AttentionProblem read_forward(Arguments& in) {
  AttentionProblem problem = read_inputs(in);
  if (const int32_t length = in.extent("value_length"); length > 0) problem.v = {problem.v.data, length};
  problem.scoring.sinks = in.view("sinks");
  AttentionProblem::allow_other_dtypes(in);
  problem.mask.values = in.view("mask");
  if (in.last_rank() == 3) {
    problem.mask.values = problem.mask.values.with_axis(2);
  } else {
    std::swap(problem.mask.values.strides[1], problem.mask.values.strides[2]);
  }
  problem.mask.ranges = in.view("mask_ranges");
  return problem;
}

struct BackwardProblem : AttentionProblem {
  StoredRows d_o;
  View dq, dk, dv;

  explicit BackwardProblem(Arguments& in)
      : AttentionProblem(read_inputs(in)),
        d_o(by_sequence(in.view("do"), queries), q.length),
        dq(by_sequence(in.view("dq"), queries)),
        dk(by_sequence(in.view("dk"), keys)),
        dv(by_sequence(in.view("dv"), keys)) {}

  QC_HD void mark_stray_gradients(bool by_keys) const {
    for_each_stray_value(*this, by_keys ? keys : queries, by_keys ? "cu_k" : "cu_q",
                         kv_heads * (by_keys ? 1 : group), q.length,
                         [&](RowPlace at, int column, float value) {
                           (by_keys ? dk : dq).row(0, at.inner, at.head).put(column, value);
                           if (by_keys) dv.row(0, at.inner, at.head).put(column, value);
                         });
  }
};

void add_cpu_attention(Plugin& plugin);
void add_cuda_attention(Plugin& plugin);
void add_cuda_backward(Plugin& plugin);

}  // namespace qc::attention
