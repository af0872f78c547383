// The gated delta rule in chunks. Within one, the written values U solve
//
//   U_i = beta_i * (v_i - decay_i * S * k_i - sum over j < i of (decay from j to i) * (k_i . k_j) * U_j)
//
// The solver of that system and the scores do not depend on S, so a first kernel finds them for all the
// chunks at once.
#pragma once

#include <kernels/recurrent/cuda.cuh>

#include "problems.hpp"

namespace qc::linear {

struct ChunkedDelta : GatedDelta {
  char* triangles;

  explicit ChunkedDelta(Arguments& in) : GatedDelta(in) {
    const int row_bytes = dtype == QC_F16 ? Triangle<F16>::row_bytes : Triangle<BF16>::row_bytes;
    const bool has_chunks = fits_chunks(dtype, key_length) && in.word("variant") != "serial";
    triangles = in.workspace<char>(has_chunks ? int64_t{length} * heads * 2 * row_bytes : 0);
  }
};

template <int Width>
struct SolverMemory {
  ChunkDecays decays[chunk_threads / 32];
  float betas[chunk_tokens];
  float couplings[chunk_tokens][chunk_tokens + 8];
  uint8_t q[chunk_tokens * SharedTile<Width>::stride];
  uint8_t k[chunk_tokens * SharedTile<Width>::stride];
};

// A thread finds one column by forward substitution.
template <class T, class Memory>
QC_DEVICE void solve_column(const Memory& shared, int column, uint8_t* rows, int64_t stride, int count) {
  float solved[chunk_tokens];
  QC_UNROLL
  for (int i = 0; i < chunk_tokens; ++i) {
    float acc[2] = {i == column ? 1.0F : 0.0F, 0};
    QC_UNROLL
    for (int j = 0; j < i; ++j) acc[j % 2] = fmaf(-shared.couplings[i][j], solved[j], acc[j % 2]);
    solved[i] = shared.betas[i] * (acc[0] + acc[1]);
    const float next = __shfl_xor_sync(~0U, solved[i], 1);
    if (column % 2 == 0 && i < count) Triangle<T>::put_pair(rows + i * stride, column, solved[i], next);
  }
}

template <class T, int Width>
__global__ void __launch_bounds__(chunk_threads)
    find_triangles(const __grid_constant__ Recurrence problem, int shortest, char* triangles) {
  const int head = blockIdx.x % problem.heads;
  const CheckedBatch checked = problem.checked_batch();
  const auto [index, number] = checked.part(blockIdx.x / problem.heads, 1, chunk_tokens);
  const Sequence sequence = problem.sequence(checked, index);
  if (sequence.length < shortest || number < 0 || number >= ceil_div(sequence.length, chunk_tokens)) return;
  const int first = number * chunk_tokens;
  const int count = sequence.length - first;

  auto& shared = *reinterpret_cast<SolverMemory<Width>*>(dynamic_shared());
  const SharedTile<Width> q{shared.q}, k{shared.k};
  load_chunk(q, problem.keys(problem.q, sequence, first, head).data, problem.q.strides[1], count,
             problem.key_length);
  load_chunk(k, problem.keys(problem.k, sequence, first, head).data, problem.k.strides[1], count,
             problem.key_length);
  const ComingDecays coming(problem, sequence, head, first);
  const int thread = threadIdx.x;
  if (thread < chunk_tokens)
    shared.betas[thread] =
        thread < count ? problem.values(problem.beta, sequence, first + thread, head).get(0) : 0;
  const int warp = warp_index();
  bool is_valid = true;
  shared.decays[warp].fill(problem, coming.values(problem, sequence, is_valid));
  wait_for_all_copies();
  __syncthreads();

  constexpr int row_bytes = Triangle<T>::row_bytes;
  const int64_t stride = int64_t{2} * row_bytes * problem.heads;
  auto* const rows =
      reinterpret_cast<uint8_t*>(triangles) + (sequence.first + first) * stride + 2 * row_bytes * head;
  const auto plain = [](float dot) { return dot; };
  score_chunk<T>(k, k, shared.decays[warp], warp, plain, [&](int i, int j, float even, float odd) {
    *reinterpret_cast<float2*>(&shared.couplings[i][j]) = {even, odd};
  });
  score_chunk<T>(q, k, shared.decays[warp], warp, plain, [&](int i, int j, float even, float odd) {
    if (i < count) Triangle<T>::put_pair(rows + i * stride + row_bytes, j, even, odd);
  });
  __syncthreads();
  if (warp < chunk_tokens / 32) solve_column<T>(shared, thread, rows, stride, count);
}

class DeltaChunks {
 public:
  DeltaChunks(const Planning& planning, const Recurrence& planned) {
    with_plain_memory(planned, [&]<class T, int Width>(PlainMemory<T, Width>) {
      triangles_ = {planning, find_triangles<T, Width>, true};
      shared_bytes_ = sizeof(SolverMemory<Width>);
      chunks_ = ChunkedFunction::of<PlainMemory<T, Width>, true>(planning);
    });
  }

  void launch(const Call& call, const ChunkedDelta& job, int shortest) const {
    const Recurrence& problem = job;
    const dim3 blocks = blocks_for(job.ragged.parts(1, chunk_tokens) * job.heads);
    triangles_.launch(call, {blocks, chunk_threads, shared_bytes_}, problem, shortest, job.triangles);
    chunks_.launch(call, problem, shortest, job.triangles);
  }

 private:
  GpuKernel<Recurrence, int, char*> triangles_;
  int shared_bytes_ = 0;
  ChunkedFunction chunks_;
};

}  // namespace qc::linear
