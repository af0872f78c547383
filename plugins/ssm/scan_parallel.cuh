// The selective scan along the sequence. A warp takes a channel in tiles of 256 tokens, eight to a lane. For
// each state the lanes scan their own tokens, and then their totals. A block's channels share b and c.
#pragma once

#include <kernels/rowwise/whole_chunks.cuh>
#include <quixicore/sdk/cuda/cache_hints.cuh>

#include "scan.hpp"

namespace qc::ssm {

inline constexpr int scan_warps = 8;
inline constexpr int lane_tokens = 8;
inline constexpr int tile_tokens = 32 * lane_tokens;
inline constexpr int staged_states = 16;

using LaneValues = float[lane_tokens];

// A tile's values, placed so that the lanes' own eight meet in no bank.
struct alignas(16) TileValues {
  static constexpr int second_half = tile_tokens / 2;

  float values[second_half + tile_tokens / 2];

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

  QC_DEVICE void write_own(const LaneValues& v) {
    own(0) = {v[0], v[1], v[2], v[3]};
    own(1) = {v[4], v[5], v[6], v[7]};
  }
};

struct ScanMemory {
  TileValues b[staged_states], c[staged_states];
  float carried[scan_warps][most_states];
  float rates[scan_warps][most_states];  // in powers of two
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
    for (int n = lane_index(); n < scan.states; n += 32) {
      shared.carried[warp][n] = sequence.has_state ? scan.state.at<float>(sequence.slot, channel, n) : 0;
      shared.rates[warp][n] = scan.rates.at<float>(channel, n) * log2_e;
    }
    QC_ROLLED
    for (int first = 0; first < sequence.length; first += tile_tokens) run_tile(first);
  }

 private:
  using Chunks = WholeChunks<Dtype>;
  using Eight = Chunk<Dtype>;

  // Null unless the lane's tokens of the tile are one aligned chunk.
  QC_DEVICE Eight* whole_chunk(Vector row, int first) const {
    const int own = first + lane_tokens * lane_index();
    char* const address = row.data + int64_t{sequence.first + own} * float_bytes(Dtype);
    const bool is_whole =
        reinterpret_cast<uintptr_t>(address) % 16 == 0 && own + lane_tokens <= sequence.length;
    return is_whole ? reinterpret_cast<Eight*>(address) : nullptr;
  }

  // Zeros past the end.
  QC_DEVICE Eight load(Vector row, int first) const {
    if (const Eight* whole = whole_chunk(row, first)) return *whole;
    return Chunks::rounded(
        Dtype, Chunks::values([&](int i) {
          const int token = first + lane_tokens * lane_index() + i;
          return token < sequence.length ? load_float(row.data, Dtype, sequence.first + token) : 0;
        }));
  }

  // This tile's gates, and the next one's inputs.
  QC_DEVICE void prefetch(int first) const {
    const int which = lane_index() / 8;
    const View& tensor = which == 0 ? scan.u : which == 1 ? scan.delta : scan.z;
    const int token = first + (which < 2 ? tile_tokens : 0) + lane_index() % 8 * 32;
    if (which < 3 && tensor.present() && token < sequence.length)
      prefetch_line(tensor.row(channel).data + int64_t{sequence.first + token} * float_bytes(Dtype));
  }

  // log1pf would take a fifth of all instructions, and 16 bits do not need it.
  QC_DEVICE float step_of(float stored, float bias) const {
    const float biased = stored + bias;
    if (!scan.takes_softplus || biased > 20) return biased;
    const float power = exponential(biased);
    if constexpr (Dtype == QC_F32) return log1pf(power);
    return power < 0.03F ? power * fmaf(power, fmaf(power, 1.0F / 3, -0.5F), 1) : __logf(1 + power);
  }

  QC_DEVICE void run_tile(int first) {
    const Eight deltas = load(scan.delta.row(channel), first);
    const Eight given = load(scan.u.row(channel), first);
    prefetch(first);
    const float bias = scan.delta_bias.present() ? scan.delta_bias.at<float>(channel) : 0;
    const int own = first + lane_tokens * lane_index();
    LaneValues steps, inputs, sums = {};
    QC_UNROLL
    for (int i = 0; i < lane_tokens; ++i) {
      // A step of 0 leaves the state as it is.
      steps[i] = own + i < sequence.length ? step_of(deltas[i], bias) : 0;
      inputs[i] = given[i] * steps[i];
    }
    uint32_t stores = 0;
    if (is_real && (scan.chunk > 0 || first + tile_tokens >= sequence.length)) {
      QC_ROLLED
      for (int i = 0; i < lane_tokens; ++i) stores |= scan.stores_after(sequence, own + i) ? 1U << i : 0;
    }
    float whole_step = 0;
    QC_UNROLL
    for (const float step : steps) whole_step += step;
    const uint32_t storing_lanes = __ballot_sync(~0U, stores != 0);

    QC_ROLLED
    for (int n = 0; n < scan.states; ++n) {
      if (n % staged_states == 0) stage(first, n);
      const float rate = shared.rates[warp][n];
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
    finish(first, given, sums);
  }

  QC_DEVICE void stage(int first, int first_state) {
    constexpr int own = staged_states / scan_warps;
    Eight b[own], c[own];
    QC_UNROLL
    for (int i = 0; i < own; ++i) {
      const int n = smaller(first_state + own * warp + i, scan.states - 1);
      b[i] = load(scan.b.row(group, n), first);
      c[i] = load(scan.c.row(group, n), first);
    }
    __syncthreads();
    QC_UNROLL
    for (int i = 0; i < own; ++i) {
      shared.b[own * warp + i].write_own(as_floats(Chunks{}, b[i]).of);
      shared.c[own * warp + i].write_own(as_floats(Chunks{}, c[i]).of);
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

  QC_DEVICE void finish(int first, const Eight& inputs, const LaneValues& sums) const {
    if (!is_real) return;
    const Eight gates = scan.z.present() ? load(scan.z.row(channel), first) : Eight{};
    const auto outputs =
        Chunks::values([&](int i) { return scan.output(channel, sums[i], inputs[i], gates[i]); });
    if (Eight* whole = whole_chunk(scan.y.row(channel), first)) {
      *whole = Chunks::rounded(Dtype, outputs);
      return;
    }
    QC_UNROLL
    for (int i = 0; i < lane_tokens; ++i) {
      const int token = first + lane_tokens * lane_index() + i;
      if (token < sequence.length)
        store_float(scan.y.row(channel).data, Dtype, sequence.first + token, outputs[i]);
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
  const ScanSequence sequence = scan.sequence(scan.checked_batch(), blockIdx.x / parts / scan.groups);
  if (sequence.length < shortest) return;
  const int per_group = scan.channels / scan.groups;
  const int in_group = blockIdx.x % parts * scan_warps + warp_index();
  const int channel = blockIdx.x / parts % scan.groups * per_group + smaller(in_group, per_group - 1);
  ChannelScan<Dtype>{scan, *reinterpret_cast<ScanMemory*>(dynamic_shared()), sequence, channel,
                     in_group < per_group}
      .run();
}

}  // namespace qc::ssm
