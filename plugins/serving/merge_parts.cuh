// Joins the parts that decoding leaves. Some warps share 128 columns of one head, and take turns at its
// parts.
#pragma once

#include "decode_schedule.cuh"

namespace qc::serving {

inline constexpr int most_merging_warps = 16;
inline constexpr int merged_columns = 128;

// Four columns, summed over some parts with the weights that their masses give.
struct alignas(16) Merged {
  float4 sums{};
  RowMass mass;

  // Takes in part(first), part(first + step) and so on, and loads all before it needs any.
  template <int Count, class Part>
  QC_DEVICE void add(int first, int step, int end, Part part) {
    Merged others[Count];
    float most = mass.largest;
    QC_UNROLL
    for (int i = 0; i < Count; ++i) {
      others[i] = part(smaller(first + i * step, end - 1));
      most = fmaxf(most, others[i].mass.largest);
    }
    const float base = most == -INFINITY ? 0 : most;
    Merged joined{{}, {most}};
    const auto take = [&](const Merged& one) {
      const float by = quick_exp2((one.mass.largest - base) * log2_of_e);
      joined.sums = {fmaf(by, one.sums.x, joined.sums.x), fmaf(by, one.sums.y, joined.sums.y),
                     fmaf(by, one.sums.z, joined.sums.z), fmaf(by, one.sums.w, joined.sums.w)};
      joined.mass.total = fmaf(by, one.mass.total, joined.mass.total);
    };
    take(*this);
    QC_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (first + i * step < end) take(others[i]);
    }
    *this = joined;
  }
};

struct MergeWork {
  int32_t pieces;  // of a head
  int32_t all_pieces;
  int32_t sharing_warps;  // a divisor of the block's
};

template <class T>
__global__ void __launch_bounds__(32 * most_merging_warps)
    merge_parts(const __grid_constant__ AttentionProblem problem,
                const __grid_constant__ DecodeSchedule schedule, MergeWork work) {
  constexpr int at_once = 8;
  __shared__ uint4 exchange[most_merging_warps * 32 * sizeof(Merged) / sizeof(uint4)];
  let_next_kernel_start();
  const auto grid_warp = static_cast<uint32_t>(grid_thread() / 32);
  const auto turn = static_cast<int>(grid_warp % work.sharing_warps);
  const auto piece = smaller<uint32_t>(grid_warp / work.sharing_warps, work.all_pieces - 1);
  const uint32_t head = piece / work.pieces;
  const RowPlace place{static_cast<int>(head / schedule.query_heads), 0,
                       static_cast<int>(head % schedule.query_heads)};
  const int column = static_cast<int>(piece % work.pieces) * merged_columns + 4 * lane_index();
  TRACE(schedule, 7);
  wait_for_previous_kernel();
  TRACE(schedule, 8);

  const Sharers sharers = schedule.sharers[place.outer];
  const float sink = problem.scoring.sink(place.head);
  const float value_scale = problem.v.head_scale(place.head / problem.group, problem.faults, "v_scale");
  Merged own;
  QC_ROLLED
  for (int first = turn; first < sharers.count; first += at_once * work.sharing_warps) {
    own.add<at_once>(first, work.sharing_warps, sharers.count, [&](int part) -> Merged {
      const int64_t row = schedule.part_row(sharers.first + part, place.outer, place.head);
      const float* sums =
          schedule.part_sums + row * schedule.part_width + smaller(column, schedule.part_width - 4);
      return {*reinterpret_cast<const float4*>(sums), schedule.part_masses[row]};
    });
  }
  TRACE(schedule, 9);
  if (work.sharing_warps > 1) {
    Merged* const of_warps = reinterpret_cast<Merged*>(exchange) + threadIdx.x;
    *of_warps = own;
    __syncthreads();
    if (turn > 0) return;
    QC_ROLLED
    for (int first = 1; first < work.sharing_warps; first += at_once)
      own.add<at_once>(first, 1, work.sharing_warps, [&](int warp) { return of_warps[32 * warp]; });
  }

  const RowTotal total = own.mass.with_sink(sink);
  if (column == 0 && problem.lse.present()) problem.log_sum(place) = total.lse;
  const float factor = total.factor * value_scale;
  TRACE(schedule, 10);
  const uint32_t pairs[] = {T::pack(own.sums.x * factor, own.sums.y * factor),
                            T::pack(own.sums.z * factor, own.sums.w * factor)};
  auto* to = reinterpret_cast<uint16_t*>(problem.output(place).data) + column;
  if (reinterpret_cast<uintptr_t>(to) % 8 == 0 && column + 4 <= problem.v.length) {
    *reinterpret_cast<uint2*>(to) = {pairs[0], pairs[1]};
    return;
  }
  QC_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (column + i < problem.v.length) to[i] = static_cast<uint16_t>(pairs[i / 2] >> i % 2 * 16);
  }
}

}  // namespace qc::serving
