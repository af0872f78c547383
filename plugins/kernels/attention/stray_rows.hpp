// The rows of a ragged batch that no sequence writes. See CheckedBatch.
#pragma once

#include <kernels/attention/problem.hpp>

namespace qc::kernels {

// The CPU's one thread takes all. On a GPU the grid's warps take turns at the tokens, and their lanes at the
// values.
template <class Mark>
QC_HD void for_each_stray_value(const AttentionProblem& problem, const Batch& batch, const char* name,
                                int heads, int length, Mark mark) {
  if (!batch.offsets.present()) return;
#ifdef __CUDA_ARCH__
  const int64_t warps = blockDim.x / 32;
  const int64_t first_token = blockIdx.x * warps + threadIdx.x / 32, token_step = gridDim.x * warps;
  const int first_column = static_cast<int>(threadIdx.x % 32), column_step = 32;
#else
  constexpr int first_token = 0, token_step = 1, first_column = 0, column_step = 1;
#endif
  const CheckedBatch checked(batch, problem.faults, name);
  checked.for_each_stray(first_token, token_step, [&](int token) {
    QC_ROLLED
    for (int head = 0; head < heads; ++head) {
      QC_ROLLED
      for (int column = first_column; column < length; column += column_step)
        mark(RowPlace{0, token, head}, column, checked.stray_value());
    }
  });
}

QC_HD void mark_stray_outputs(const AttentionProblem& problem) {
  for_each_stray_value(problem, problem.queries, "cu_q", problem.kv_heads * problem.group, problem.v.length,
                       [&](RowPlace place, int column, float value) {
                         problem.output(place).put(column, value);
                         if (column == 0 && problem.lse.present()) problem.log_sum(place) = value;
                       });
}

}  // namespace qc::kernels
