// Chooses the columns of int8_outliers.hpp. A block takes a slot.
#pragma once

#include <kernels/qgemm/quantize_tokens.cuh>

namespace qc::kernels {

// By a warp.
template <qc_dtype Dtype>
QC_DEVICE float rstd_of_token(const Quantizing& job, int64_t token) {
  using Steps = PrologueSteps<Dtype>;
  const Rows& residual = job.prologue.residual;
  float squares = 0;
#pragma unroll 8
  for (int chunk = lane_index(); chunk < job.cols / chunk_length; chunk += 32) {
    const Chunk<Dtype> x = Steps::chunks(job.x, token)[chunk];
    const Chunk<Dtype> added =
        residual.data != nullptr ? Steps::chunks(residual, token)[chunk] : Chunk<Dtype>{};
    QC_UNROLL
    for (int i = 0; i < chunk_length; ++i) {
      const float sum = Steps::added(x[i], added[i]);
      squares = fmaf(sum, sum, squares);
    }
  }
  return Steps::rstd(job, warp_reduce(squares, Add{}));
}

// Of eight columns of a token.
template <qc_dtype Dtype, bool HasPrologue>
QC_DEVICE void write_sizes(const Quantizing& job, int64_t token, float rstd, int chunk, float* to) {
  using Steps = PrologueSteps<Dtype>;
  const Prologue& prologue = job.prologue;
  const auto load = [&](const Rows& rows) {
    return rows.data != nullptr ? Steps::chunks(rows, token)[chunk] : Chunk<Dtype>{};
  };
  const auto write = [&](auto value) {
    QC_UNROLL
    for (int i = 0; i < chunk_length; ++i) to[i] = sampled_size(value(i));
  };
  const Chunk<Dtype> x = load(job.x);
  if constexpr (!HasPrologue) {
    write([&](int i) { return x[i]; });
  } else if (prologue.weight == nullptr) {
    const Chunk<Dtype> up = load(prologue.up);
    write([&](int i) { return Steps::gated(prologue, x[i], up[i]); });
  } else {
    const Chunk<Dtype> residual = load(prologue.residual), weights = load(Steps::weights(prologue));
    write([&](int i) { return Steps::normed(prologue, Steps::added(x[i], residual[i]), rstd, weights[i]); });
  }
}

// A warp sizes the columns of one sampled token. Then the first warp adds up each column's sizes.
template <qc_dtype Dtype, bool HasPrologue>
__global__ void __launch_bounds__(choosing_threads)
    choose_outliers(const __grid_constant__ Quantizing job, int tokens, Outlier* outliers) {
  constexpr int at_once = 64 * chunk_length;
  __shared__ __align__(16) float sizes[sampled_tokens][at_once];
  let_next_kernel_start();
  const int64_t token = sampled_token(warp_index(), tokens);
  const auto column_of = [](int index) { return column_of_slot(blockIdx.x, index); };
  wait_for_previous_kernel();
  const float rstd = HasPrologue && job.prologue.weight != nullptr ? rstd_of_token<Dtype>(job, token) : 0;
  OutlierCandidates own;
  QC_ROLLED
  for (int first = 0; column_of(first) < job.cols; first += at_once) {
    QC_ROLLED
    for (int i = lane_index() * chunk_length; i < at_once && column_of(first + i) < job.cols;
         i += 32 * chunk_length)
      write_sizes<Dtype, HasPrologue>(job, token, rstd, column_of(first + i) / chunk_length,
                                      &sizes[threadIdx.x / 32][i]);
    __syncthreads();
    QC_ROLLED
    for (int i = 4 * threadIdx.x; threadIdx.x < 32 && i < at_once && column_of(first + i) < job.cols;
         i += 4 * 32) {
      float four[4] = {};
      QC_UNROLL
      for (int e = 0; e < 4 * sampled_tokens; ++e) four[e % 4] += sizes[e / 4][i + e % 4];
      QC_UNROLL
      for (int e = 0; e < 4; ++e) own.include(column_of(first + i) + e, four[e]);
    }
    __syncthreads();
  }
  if (threadIdx.x >= 32) return;
  const OutlierCandidates all{warp_reduce(own.best, Largest{}), warp_reduce(own.total, Add{}),
                              warp_reduce(own.count, Add{})};
  if (threadIdx.x == 0) outliers[blockIdx.x] = all.choice();
}

}  // namespace qc::kernels
