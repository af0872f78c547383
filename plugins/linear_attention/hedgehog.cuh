// Hedgehog's features and near keys on tensor cores. A block takes a chunk, and a warp 16 of its tokens.
#pragma once

#include <kernels/recurrent/cuda.cuh>
#include <kernels/rowwise/cuda.cuh>

#include "hedgehog.hpp"

namespace qc::linear::hedgehog {

using HeadTile = SharedTile<head_length>;
using MapTile = SharedTile<projections>;
inline constexpr int head_tile_bytes = chunk_tokens * HeadTile::stride;

QC_DEVICE void load_heads(HeadTile to, const View& tensor, Problem::Place at, int offset = 0) {
  load_chunk(to, at.of(tensor, offset).data, tensor.strides[1], at.token + offset >= 0 ? chunk_tokens : 0);
}

// Writes value(e) for a warp's 16 rows, through its own rows of a tile that it has read.
template <class T, class Value>
QC_DEVICE void store_heads(HeadTile own, char* to, int64_t stride, Value value) {
  __syncwarp();
  QC_UNROLL
  for (int e = 0; e < head_length / 2; e += 2)
    *reinterpret_cast<uint32_t*>(own.at(acc_row(acc_half(e)), acc_column(e))) =
        T::pack(value(e), value(e + 1));
  __syncwarp();
  QC_UNROLL
  for (int i = 0; i < 16; i += 2) {
    const int row = i + lane_index() / 16;
    const int column = lane_index() % 16 * 8;
    *reinterpret_cast<uint4*>(to + row * stride + 2 * column) =
        *reinterpret_cast<uint4*>(own.at(row, column));
  }
}

// Turns each value into exp2(slope * (value - its row's largest)), and gives the accumulators of the lane's
// two rows.
template <int Count>
QC_DEVICE void exponentiate_rows(float (&values)[Count], float slope, float (&totals)[2]) {
  float most[2] = {-INFINITY, -INFINITY};
  QC_UNROLL
  for (int e = 0; e < Count; ++e) most[acc_half(e)] = fmaxf(most[acc_half(e)], values[e]);
  QC_UNROLL
  for (int half = 0; half < 2; ++half) {
    most[half] = row_reduce(most[half], Largest{});
    totals[half] = 0;
  }
  QC_UNROLL
  for (int e = 0; e < Count; ++e)
    totals[acc_half(e)] += values[e] = quick_exp2(slope * (values[e] - most[acc_half(e)]));
  QC_UNROLL
  for (float& total : totals) total = row_reduce(total, Add{});
}

template <class T>
__global__ void __launch_bounds__(chunk_threads) find_features(const __grid_constant__ Problem problem) {
  const int side = blockIdx.x % 2;
  const Problem::Place at = problem.place(int64_t{blockIdx.x / 2} * chunk_tokens);
  const HeadTile x{dynamic_shared()};
  const MapTile map{x.bytes + head_tile_bytes};
  const View& maps = problem.maps[side];
  load_heads(x, side == 0 ? problem.batch.q : problem.batch.k, at);
  for (int row = 0; row < head_length; row += chunk_tokens)
    load_chunk(map.from(row), maps.row(at.head, row).data, maps.strides[1], chunk_tokens);
  if (blockIdx.x == 0 && threadIdx.x < chunk_length) problem.ones.row().put(threadIdx.x, 1);
  wait_for_all_copies();
  __syncthreads();

  const int first = 16 * warp_index();
  const int lane = lane_index();
  float halves[2][projections / 2] = {};
  QC_UNROLL
  for (int step = 0; step < head_length; step += 16) {
    uint32_t left[4], right[4];
    load_matrices(left, x.from(first + lane % 16, step + lane / 16 * 8).address());
    QC_UNROLL
    for (int group = 0; group < projections / 16; ++group) {
      load_transposed_matrices(right, map.from(step + lane % 16, 16 * group + lane / 16 * 8).address());
      add_product<T>(halves[0], group, left, right);
    }
  }
  QC_UNROLL
  for (int e = 0; e < projections / 2; ++e) halves[1][e] = -halves[0][e];
  float inverses[2][2];
  QC_UNROLL
  for (int half = 0; half < 2; ++half) {
    exponentiate_rows(halves[half], log2_e, inverses[half]);
    for (float& each : inverses[half]) each = 1 / each;
  }
  const View& features = problem.features[side];
  store_heads<T>(x.from(first), at.of(features, first).data, features.strides[1], [&](int e) {
    return larger(halves[e / 32][e % 32] * inverses[e / 32][acc_half(e)], least_feature) * feature_gain;
  });
}

template <class T>
__global__ void __launch_bounds__(chunk_threads) attend_near_keys(const __grid_constant__ Problem problem) {
  const Problem::Place at = problem.place(int64_t{blockIdx.x} * chunk_tokens);
  const HeadTile q{dynamic_shared()};
  const HeadTile k = q.from(chunk_tokens);
  const HeadTile v = k.from(near_tokens);
  load_heads(q, problem.batch.q, at);
  for (int row = 0; row < near_tokens; row += chunk_tokens) {
    load_heads(k.from(row), problem.batch.k, at, row - chunk_tokens);
    load_heads(v.from(row), problem.batch.v, at, row - chunk_tokens);
  }
  wait_for_all_copies();
  __syncthreads();

  const int first = 16 * warp_index();
  float weights[1][near_tokens / 2] = {};
  add_row_products<T, head_length>(weights, q.from(first), k);
  QC_UNROLL
  for (int e = 0; e < near_tokens / 2; ++e) {
    const int key = acc_column(e) - chunk_tokens;
    if (at.token + key < 0 || key > first + acc_row(acc_half(e))) weights[0][e] = -INFINITY;
  }
  float totals[2];
  exponentiate_rows(weights[0], near_scale * log2_e, totals);
  float acc[1][head_length / 2] = {};
  add_weighted_rows<T>(acc, weights, v);

  QC_UNROLL
  for (int half = 0; half < 2; ++half) {
    const Problem::Place own{at.sequence, at.token + first + acc_row(half), at.head};
    const auto [near, far] = problem.shares(own, totals[half]);
    const auto* far_values = reinterpret_cast<const float2*>(own.of(problem.far_values, -near_tokens).data);
    QC_UNROLL
    for (int e = 2 * half; e < head_length / 2; e += 4) {
      const float2 pair = at.token >= near_tokens ? far_values[acc_column(e) / 2] : float2{};
      acc[0][e] = fmaf(near, acc[0][e], far * pair.x);
      acc[0][e + 1] = fmaf(near, acc[0][e + 1], far * pair.y);
    }
  }
  store_heads<T>(q.from(first), at.of(problem.batch.o, first).data, problem.batch.o.strides[1],
                 [&](int e) { return acc[0][e]; });
}

// Those two kernels, or the plain jobs for f32 and for rows that are not aligned.
struct CudaEnds {
  template <class Job>
  class Runner {
    static constexpr bool is_first = std::is_same_v<Job, Features<true>>;
    static constexpr int shared_bytes =
        is_first ? head_tile_bytes + head_length * MapTile::stride : 5 * head_tile_bytes;

   public:
    Runner(const Planning& planning, const Job& planned)
        : plain_(planning, planned),
          has_chunks_(Choice(planning, planned.batch.dtype, head_length).has_chunks()),
          tiled_(planning, planned.batch.dtype == QC_F16 ? kernel<F16>() : kernel<BF16>(), true) {}

    void run(const Call& call, const std::vector<Slot>& slots) const {
      Arguments in(call, slots);
      const Problem problem(in, true);
      if (!has_chunks_ || !in.has_whole_chunks()) return plain_.run(call, slots);
      const dim3 blocks = blocks_for(problem.tokens() / chunk_tokens * (is_first ? 2 : 1));
      tiled_.launch(call, {blocks, chunk_threads, shared_bytes}, problem);
    }

   private:
    template <class T>
    static KernelAddress<Problem> kernel() {
      return is_first ? find_features<T> : attend_near_keys<T>;
    }

    CudaRowwise::Runner<Job> plain_;
    bool has_chunks_;
    GpuKernel<Problem> tiled_;
  };
};

}  // namespace qc::linear::hedgehog
