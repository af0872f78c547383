// Joins the partial results of decoding. A block takes one query head, and its warps take turns at the parts.
#pragma once

#include "decode_schedule.cuh"

namespace qc::serving {

inline constexpr int most_merging_warps = 16;

static __global__ void __launch_bounds__(32 * most_merging_warps)
    merge_parts(const __grid_constant__ AttentionProblem problem,
                const __grid_constant__ DecodeSchedule schedule) {
  __shared__ float4 of_warp[most_merging_warps][32];
  let_next_kernel_start();
  const RowPlace place{static_cast<int>(blockIdx.x / schedule.query_heads), 0,
                       static_cast<int>(blockIdx.x % schedule.query_heads)};
  const int kv_head = place.head / problem.group;
  wait_for_previous_kernel();
  const Sharers sharers = schedule.sharers[place.outer];
  if (sharers.count == 1) return;
  const auto part_row = [&](int part) {
    return schedule.part_row(sharers.first + part, part == 0, place.head);
  };

  // Each warp finds these for itself.
  float largest = -INFINITY;
  for (int part = lane_index(); part < sharers.count; part += 32)
    largest = fmaxf(largest, schedule.part_lse[part_row(part)]);
  largest = warp_reduce(largest, Largest{});
  const float base = largest == -INFINITY ? 0 : largest;
  const auto weight = [&](int part) { return __expf(schedule.part_lse[part_row(part)] - base); };
  float sum = 0;
  for (int part = lane_index(); part < sharers.count; part += 32) sum += weight(part);
  sum = warp_reduce(sum, Add{});
  const RowTotal total =
      RowTotal{sum == 0 ? 0 : 1 / sum, base + logf(sum)}.with_sink(problem.scoring.sink(place.head));
  if (threadIdx.x == 0 && problem.lse.present()) problem.log_sum(place) = total.lse;
  const float factor = total.factor * problem.v.head_scale(kv_head, problem.faults, "v_scale");

  const int warps = static_cast<int>(blockDim.x / 32);
  QC_ROLLED
  for (int first = 0; first < problem.v.length; first += 128) {
    const int column = smaller(first + 4 * lane_index(), schedule.part_width - 4);
    float4 sums{};
#pragma unroll 8
    for (int part = static_cast<int>(threadIdx.x / 32); part < sharers.count; part += warps) {
      const float4 values = *reinterpret_cast<const float4*>(schedule.part_outputs +
                                                             part_row(part) * schedule.part_width + column);
      const float by = weight(part);
      sums = {fmaf(by, values.x, sums.x), fmaf(by, values.y, sums.y), fmaf(by, values.z, sums.z),
              fmaf(by, values.w, sums.w)};
    }
    __syncthreads();
    of_warp[threadIdx.x / 32][lane_index()] = sums;
    __syncthreads();
    for (int i = static_cast<int>(threadIdx.x); i < smaller(128, problem.v.length - first); i += 32 * warps) {
      float value = 0;
      for (int warp = 0; warp < warps; ++warp) value += reinterpret_cast<const float*>(of_warp[warp])[i];
      problem.output(place).put(first + i, value * factor);
    }
  }
}

}  // namespace qc::serving
