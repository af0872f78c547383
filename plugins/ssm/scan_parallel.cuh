// The selective scan along the sequence. A warp takes a channel in tiles of 256 tokens, eight to a lane. For
// each state the lanes scan their own tokens, and then their totals. A block's channels share b and c.
#pragma once

#include <quixicore/sdk/cuda/floats.cuh>
#include <quixicore/sdk/cuda/shared.cuh>

#include "scan.hpp"

namespace qc::ssm {

inline constexpr int scan_warps = 8;
inline constexpr int lane_tokens = 8;
inline constexpr int tile_tokens = 32 * lane_tokens;
inline constexpr int staged_states = 8;

using LaneValues = float[lane_tokens];

// A tile's values, placed so that neither neighbouring tokens nor the lanes' own eight meet in a bank.
struct alignas(16) TileValues {
  static constexpr int second_half = tile_tokens / 2 + 16;

  float values[second_half + tile_tokens / 2];

  QC_DEVICE float& operator[](int token) {
    return values[token / 4 % 2 * second_half + token / 8 * 4 + token % 4];
  }
  QC_DEVICE float4& own(int half) {
    return reinterpret_cast<float4*>(values + half * second_half)[lane_index()];
  }

  QC_DEVICE void read_own(LaneValues& to) {
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float4 four = own(half);
      memcpy(to + 4 * half, &four, sizeof four);
    }
  }

  // From tokens lane + 32 * i, which move to and from memory as neighbours, to the lane's own.
  QC_DEVICE void gather(LaneValues& both_ways) {
    __syncwarp();
    QC_UNROLL
    for (int i = 0; i < lane_tokens; ++i) (*this)[lane_index() + 32 * i] = both_ways[i];
    __syncwarp();
    read_own(both_ways);
  }

  QC_DEVICE void scatter(LaneValues& v) {
    __syncwarp();
    own(0) = {v[0], v[1], v[2], v[3]};
    own(1) = {v[4], v[5], v[6], v[7]};
    __syncwarp();
    QC_UNROLL
    for (int i = 0; i < lane_tokens; ++i) v[i] = (*this)[lane_index() + 32 * i];
  }
};

struct ScanMemory {
  TileValues b[staged_states], c[staged_states];
  TileValues turning[scan_warps];
  float carried[scan_warps][most_states];
};

template <qc_dtype Dtype>
struct ChannelScan {
  const Scan& scan;
  ScanMemory& shared;
  ScanSequence sequence;
  int channel;
  bool is_real;  // A warp past the group's channels only helps to stage.
  int warp = warp_index();
  int group = scan.group_of(channel);

  QC_DEVICE void run() {
    for (int n = lane_index(); n < scan.states; n += 32)
      shared.carried[warp][n] = sequence.has_state ? scan.state.at<float>(sequence.slot, channel, n) : 0;
    QC_ROLLED
    for (int first = 0; first < sequence.length; first += tile_tokens) run_tile(first);
  }

 private:
  QC_DEVICE float load(Vector row, int token) const {
    return token < sequence.length ? load_float(row.data, Dtype, sequence.first + token) : 0;
  }

  QC_DEVICE void run_tile(int first) {
    LaneValues steps, inputs, sums = {};
    uint32_t stores = 0;
    QC_UNROLL
    for (int i = 0; i < lane_tokens; ++i) {
      steps[i] = load(scan.delta.row(channel), first + lane_index() + 32 * i);
      inputs[i] = load(scan.u.row(channel), first + lane_index() + 32 * i);
    }
    QC_UNROLL
    for (int i = 0; i < lane_tokens; ++i) {
      // A step of 0 leaves the state as it is.
      steps[i] = first + lane_index() + 32 * i < sequence.length ? scan.step(channel, steps[i]) : 0;
      inputs[i] *= steps[i];
    }
    QC_ROLLED
    for (int i = 0; i < lane_tokens; ++i)
      stores |= is_real && scan.stores_after(sequence, first + lane_tokens * lane_index() + i) ? 1U << i : 0;
    shared.turning[warp].gather(steps);
    shared.turning[warp].gather(inputs);
    float whole_step = 0;
    QC_UNROLL
    for (const float step : steps) whole_step += step;
    const uint32_t storing_lanes = __ballot_sync(~0U, stores != 0);

    QC_ROLLED
    for (int n = 0; n < scan.states; ++n) {
      if (n % staged_states == 0) stage(first, n);
      const float rate = scan.rates.at<float>(channel, n) * log2_e;
      LaneValues decays, held, c;
      shared.b[n % staged_states].read_own(held);
      shared.c[n % staged_states].read_own(c);
      float total = 0;
      QC_UNROLL
      for (int i = 0; i < lane_tokens; ++i) {
        decays[i] = quick_exp2(steps[i] * rate);
        held[i] *= inputs[i];
        total = fmaf(decays[i], total, held[i]);
      }
      float before = state_before_lane(quick_exp2(whole_step * rate), total, shared.carried[warp][n]);
      QC_UNROLL
      for (int i = 0; i < lane_tokens; ++i) {
        before = held[i] = fmaf(decays[i], before, held[i]);
        sums[i] = fmaf(held[i], c[i], sums[i]);
      }
      if (storing_lanes != 0) store_states(first, n, held, stores, storing_lanes);
    }
    finish(first, sums);
  }

  QC_DEVICE void stage(int first, int first_state) {
    static_assert(tile_tokens == 32 * scan_warps);
    const int token = threadIdx.x;
    LaneValues b, c;
    QC_UNROLL
    for (int i = 0; i < staged_states; ++i) {
      const int n = smaller(first_state + i, scan.states - 1);
      b[i] = load(scan.b.row(group, n), first + token);
      c[i] = load(scan.c.row(group, n), first + token);
    }
    __syncthreads();
    QC_UNROLL
    for (int i = 0; i < staged_states; ++i) {
      shared.b[i][token] = b[i];
      shared.c[i][token] = c[i];
    }
    __syncthreads();
  }

  // A lane's tokens turn a state s into decay * s + total. `carried` moves to the end of the tile.
  QC_DEVICE static float state_before_lane(float decay, float total, float& carried) {
    const int lane = lane_index();
    const float entering = carried;
    if (lane == 0) total = fmaf(decay, entering, total);
    QC_UNROLL
    for (int distance = 1; distance < 32; distance *= 2) {
      const float earlier_total = __shfl_up_sync(~0U, total, distance);
      const float earlier_decay = __shfl_up_sync(~0U, decay, distance);
      if (lane >= distance) {
        total = fmaf(decay, earlier_total, total);
        decay *= earlier_decay;
      }
    }
    const float before = __shfl_up_sync(~0U, total, 1);
    __syncwarp();
    if (lane == 31) carried = total;
    return lane == 0 ? entering : before;
  }

  // One lane after another, since two checkpoints may share a slot.
  QC_DEVICE void store_states(int first, int n, const LaneValues& held, uint32_t stores,
                              uint32_t lanes) const {
    QC_ROLLED
    for (; lanes != 0; lanes &= lanes - 1) {
      QC_ROLLED
      for (; stores != 0 && lane_index() == __ffs(lanes) - 1; stores &= stores - 1) {
        const int chosen = __ffs(stores) - 1;
        float value = held[0];
        QC_UNROLL
        for (int i = 1; i < lane_tokens; ++i) value = i == chosen ? held[i] : value;
        const int slot = scan.slot_after(sequence, first + lane_tokens * lane_index() + chosen);
        if (slot >= 0) scan.state.at<float>(slot, channel, n) = value;
      }
      __syncwarp();
    }
  }

  QC_DEVICE void finish(int first, LaneValues& sums) const {
    if (!is_real) return;
    LaneValues inputs, gates;
    QC_UNROLL
    for (int i = 0; i < lane_tokens; ++i) {
      inputs[i] = load(scan.u.row(channel), first + lane_index() + 32 * i);
      gates[i] = scan.z.present() ? load(scan.z.row(channel), first + lane_index() + 32 * i) : 0;
    }
    shared.turning[warp].scatter(sums);
    QC_UNROLL
    for (int i = 0; i < lane_tokens; ++i) {
      const int token = first + lane_index() + 32 * i;
      if (token < sequence.length)
        store_float(scan.y.row(channel).data, Dtype, sequence.first + token,
                    scan.output(channel, sums[i], inputs[i], gates[i]));
    }
  }
};

QC_HD int blocks_of_group(const Scan& scan) { return ceil_div(scan.channels / scan.groups, scan_warps); }

// Takes the sequences of at least `shortest` tokens.
template <qc_dtype Dtype>
__global__ void __launch_bounds__(32 * scan_warps, 3)
    scan_in_parallel(const __grid_constant__ Scan scan, int shortest) {
  wait_for_previous_kernel();
  const int parts = blocks_of_group(scan);
  const ScanSequence sequence = scan.sequence(blockIdx.x / parts / scan.groups);
  if (sequence.length < shortest) return;
  const int per_group = scan.channels / scan.groups;
  const int in_group = blockIdx.x % parts * scan_warps + warp_index();
  const int channel = blockIdx.x / parts % scan.groups * per_group + smaller(in_group, per_group - 1);
  ChannelScan<Dtype>{scan, *reinterpret_cast<ScanMemory*>(dynamic_shared()), sequence, channel,
                     in_group < per_group}
      .run();
}

}  // namespace qc::ssm
