// Joins the parts that decoding leaves. Some warps share 128 columns of one head, and take turns at its
// parts.
#pragma once

#include "decode_schedule.cuh"

namespace qc::serving {

inline constexpr int most_merging_warps = 8;

struct PartsToMerge {
  DecodeSchedule schedule;
  int32_t sharing_warps;  // a power of two
  int32_t length;
  Divisor by_group;
  View o, lse, sinks;
  StoredRows v;
  Faults faults;

  PartsToMerge(const AttentionProblem& problem, const DecodeSchedule& plan, int sharing)
      : schedule(plan),
        sharing_warps(sharing),
        length(problem.v.length),
        by_group(problem.group),
        o(problem.o),
        lse(problem.lse),
        sinks(problem.scoring.sinks),
        v(problem.v),
        faults(problem.faults) {}
};

// The grid is sequences by some heads by pieces.
static __global__ void __launch_bounds__(32 * most_merging_warps)
    merge_parts(const __grid_constant__ PartsToMerge work) {
  const DecodeSchedule& schedule = work.schedule;
  const int step = work.sharing_warps;
  let_next_kernel_start();
  const auto warp = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) / 32;
  const int turn = warp & (step - 1);
  const int batch = static_cast<int>(blockIdx.x);
  const int head = smaller(warp >> (__ffs(step) - 1), schedule.query_heads - 1);
  const int column = static_cast<int>(blockIdx.z) * merged_columns + 4 * lane_index();
  const int64_t first_row = schedule.part_row(0, batch, head);
  const float* const first_acc =
      schedule.part_acc + first_row * schedule.part_width + smaller(column, schedule.part_width - 4);
  const Vector to = work.o.row(batch, 0, head);
  prefetch_parameter(work);
  prefetch_line(first_acc);
  prefetch_line(to.data + column * float_bytes(to.dtype));
  wait_for_previous_kernel();

  const SplitRange split_ranges = schedule.split_ranges[batch];
  const float sink = work.sinks.present() ? work.sinks.at<float>(head) : -INFINITY;
  const float value_scale = work.v.head_scale(work.by_group.quotient(head), work.faults, "v_scale");
  Merged own;
  own.add_all(split_ranges.first + turn, step, split_ranges.last + 1, [&](int split) -> Merged {
    const int rows = split * schedule.query_heads;
    return {*reinterpret_cast<const float4*>(first_acc + rows * schedule.part_width),
            schedule.part_masses[first_row + rows]};
  });
  if (step > 1) {
    Merged* const of_warps = reinterpret_cast<Merged*>(dynamic_shared()) + threadIdx.x;
    *of_warps = own;
    __syncthreads();
    if (turn > 0) return;
    own.add_all(1, 1, step, [&](int other) { return of_warps[32 * other]; });
  }

  const RowTotal total = own.mass.with_sink(sink);
  if (column == 0 && work.lse.present()) work.lse.at<float>(batch, 0, head) = total.lse;
  own.store(to, column, work.length, total.factor * value_scale);
}

}  // namespace qc::serving
