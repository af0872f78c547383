#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/choose_outliers.cuh>
#include <kernels/qgemm/epilogue/quad_writer.cuh>
#include <quixicore/sdk/cuda/cache_hints.cuh>

#include <kernels/qgemm/helper_kernels.hpp>

namespace qc::kernels {
namespace {

// An f16 scale below 2^-14 loses bits, so a decoded weight may be off by 2^-18. Against accumulators of this
// size for each k-block of x's length, that is less than the other roundings.
constexpr float least_trusted_weight = 0x1p-9F;

template <class T>
QC_DEVICE const T* own_row(const Staging& job) {
  return static_cast<const T*>(job.x.data) + job.by_tokens_per_row.quotient(blockIdx.x) * job.x.stride;
}

// By the whole block. False if perm is no permutation.
template <class From, class To, class Convert>
QC_DEVICE bool gather_row(const Staging& job, Convert convert) {
  constexpr int width = 16 / sizeof(To);
  const From* from = own_row<From>(job);
  uint4* to = static_cast<uint4*>(job.staged) + int64_t{blockIdx.x} * (job.cols / width);
  uint32_t hashes = 0;
  for (int first = threadIdx.x * width; first < job.cols; first += blockDim.x * width) {
    alignas(16) To values[width];
    QC_UNROLL
    for (int i = 0; i < width; ++i) {
      const uint32_t column = job.perm != nullptr ? job.perm[first + i] : first + i;
      values[i] = column < job.cols ? convert(from[column]) : To{};
      if (job.perm != nullptr) hashes += column_hash(column);
    }
    to[first / width] = *reinterpret_cast<const uint4*>(values);
  }
  if (job.perm == nullptr || block_reduce(hashes, Add{}) == job.sum_of_hashes) return true;
  if (threadIdx.x == 0) {
    *to = {~0U, ~0U, ~0U, ~0U};
    if (job.status != nullptr) atomicOr(job.status, QC_FAULT_INDEX);
  }
  return false;
}

// The row's largest magnitude moves to [2^14, 2^15), so nothing overflows f16 and little underflows.
QC_DEVICE void narrow_row(const Staging& job) {
  const float* row = own_row<float>(job);
  uint32_t exponent = 15;
  for (int i = threadIdx.x; i < job.cols; i += blockDim.x)
    exponent = larger(exponent, bit_field(float_bits(row[i]), 23, 8));
  exponent = block_reduce(exponent, Largest{});
  const float factor = float_from_bits((254 + 14 - exponent) << 23);
  float squares = 0;
  const bool is_whole = gather_row<float, uint16_t>(job, [&](float value) {
    squares = fmaf(value * factor, value * factor, squares);
    return float_to_f16(value * factor);
  });
  const float length = sqrtf(block_reduce(squares, Add{}));

  const RedoFlags flags(job.token_scale, gridDim.x, job.n_tiles);
  for (int n_tile = threadIdx.x; n_tile < job.n_tiles; n_tile += blockDim.x)
    flags.about(blockIdx.x, n_tile) = 0;
  if (threadIdx.x != 0) return;
  if (blockIdx.x == 0) flags.any() = 0;
  job.token_scale[blockIdx.x] = {float_from_bits((exponent - 14) << 23),
                                 is_whole && is_finite(length) ? least_trusted_weight * length : NAN};
}

// Aligned rows with no perm are the usual case, and move in vectors.
QC_DEVICE void round_f32_row(const Staging& job) {
  const float* row = own_row<float>(job);
  if (job.perm != nullptr || reinterpret_cast<uintptr_t>(row) % sizeof(float4) != 0) {
    gather_row<float, uint16_t>(job, [](float value) { return float_to_bf16(value); });
    return;
  }
  uint2* to = static_cast<uint2*>(job.staged) + int64_t{blockIdx.x} * (job.cols / 4);
#pragma unroll 4
  for (int i = threadIdx.x; i < job.cols / 4; i += helper_threads)
    to[i] = pack_quad<BF16>(reinterpret_cast<const float4*>(row)[i]);
}

__global__ void __launch_bounds__(helper_threads) stage_tokens(const Staging job) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (job.token_scale != nullptr) {
    narrow_row(job);
  } else if (job.rounds_to_bf16 && job.dtype == QC_F32) {
    round_f32_row(job);
  } else if (job.rounds_to_bf16) {
    gather_row<uint16_t, uint16_t>(job, [](uint16_t bits) { return float_to_bf16(f16_to_float(bits)); });
  } else if (job.dtype == QC_F32) {
    gather_row<float, float>(job, [](float value) { return value; });
  } else {
    gather_row<uint16_t, uint16_t>(job, [](uint16_t bits) { return bits; });
  }
}

__global__ void __launch_bounds__(helper_threads)
    reduce_split_k(const __grid_constant__ Problem problem, const float4* split_k_partials, int split_k) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int row_quads = problem.n_tiles * quads_per_n_tile;
  const auto index = static_cast<int>(grid_thread());
  if (index >= problem.tokens * row_quads) return;
  const TokenTile tile = problem.token_tile(index / row_quads);
  QuadWriter<true>(problem, tile, index % row_quads).write({0, 1}, [&](int /*token*/, int quads) {
    return add_parts(split_k_partials + index + quads, split_k, problem.tokens * row_quads);
  });
}

__global__ void __launch_bounds__(helper_threads)
    apply_gate(const __grid_constant__ Problem problem, const float* acc) {
  const Matrix& matrix = problem.matrices[0];
  const int64_t rows = matrix.w.info.rows;
  for (int64_t index = grid_thread(); index < problem.tokens * rows / 2; index += grid_threads()) {
    const auto token = static_cast<int>(index / (rows / 2));
    const TokenTile tile = problem.token_tile(token);
    if (tile.count == 0) continue;
    const int64_t output = index % (rows / 2);
    const float* gate = acc + token * rows + output;
    problem.finish(matrix, tile, token, output, {*gate, gate[problem.up_row]});
  }
}

__global__ void __launch_bounds__(helper_threads)
    add_choices(const __grid_constant__ Problem problem, const WeightedSum sum) {
  const int64_t rows = problem.matrices[0].w.info.rows;
  for (int64_t index = grid_thread(); index < problem.tokens / sum.choices * rows; index += grid_threads())
    sum.finish(problem, static_cast<int32_t>(index / rows), index % rows);
}

// Keys are distinct, apart from 0. Each thread offers its best key, and only a round's winner looks again.
__global__ void __launch_bounds__(helper_threads) rank_keys(const Ranking job) {
  let_next_kernel_start();
  prefetch_parameter(job);
  wait_for_previous_kernel();
  const uint64_t* keys = job.keys + int64_t{blockIdx.x} * job.candidates;
  const auto best_below = [&](uint64_t bound) {
    uint64_t best = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < job.candidates; i += helper_threads)
      best = keys[i] < bound ? larger(best, keys[i]) : best;
    return best;
  };
  uint64_t offer = best_below(~uint64_t{0});
  for (int place = 0; place < job.selected.count; ++place) {
    const uint64_t winner = block_reduce(offer, Largest{});
    if (offer == winner && offer != 0 && place + 1 < job.selected.count) offer = best_below(winner);
    if (threadIdx.x != 0) continue;
    const int64_t at = int64_t{blockIdx.x} * job.selected.count + place;
    if (job.ranked != nullptr) {
      job.ranked[at] = winner;
    } else {
      job.selected.put(at, winner);
    }
  }
  if (job.temperatures != nullptr && job.status != nullptr && threadIdx.x == 0 &&
      !(job.temperatures[blockIdx.x] >= 0))
    atomicOr(job.status, QC_FAULT_VALUE);
}

}  // namespace

GemmHelpers gemm_helpers() { return {stage_tokens, reduce_split_k, apply_gate, add_choices, rank_keys}; }

Int8Helpers int8_helpers(qc_dtype dtype, bool has_prologue) {
  const auto of = [&]<qc_dtype Dtype>() -> Int8Helpers {
    if (has_prologue) return {quantize_tokens<Dtype, true>, choose_outliers<Dtype, true>};
    return {quantize_tokens<Dtype, false>, choose_outliers<Dtype, false>};
  };
  if (dtype == QC_F32) return of.operator()<QC_F32>();
  return dtype == QC_F16 ? of.operator()<QC_F16>() : of.operator()<QC_BF16>();
}

}  // namespace qc::kernels
