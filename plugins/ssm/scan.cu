// The selective scan: along the sequence for long ones, and token by token for short ones.
#include <quixicore/sdk/cuda/launch.hpp>

#include <kernels/common/divisor.hpp>

#include "scan_parallel.cuh"

namespace qc::ssm {
namespace {

constexpr int serial_threads = 128;
constexpr int lane_states = 8;
constexpr int longest_serial = 32;

// How the serial kernel's threads share the work. With one token a sequence, divisions would be much of it.
struct SerialShares {
  int lane_bits = 0;  // 1 << this many lanes share a channel.
  int blocks;         // of a sequence
  Divisor by_blocks, by_group_channels;
  int longest;  // of the sequences that it takes

  SerialShares(const Scan& scan, int longest_taken) : longest(longest_taken) {
    while (lane_states << lane_bits < scan.states) ++lane_bits;
    blocks = static_cast<int>(ceil_div<int64_t>(int64_t{scan.channels} << lane_bits, serial_threads));
    by_blocks = Divisor(larger(blocks, 1));
    by_group_channels = Divisor(larger(scan.channels / scan.groups, 1));
  }
};

// A lane's states lie in two runs of four.
struct LaneStates {
  int count;
  int first;
  int gap;

  QC_DEVICE int operator[](int i) const { return first + i / 4 * gap + i % 4; }

  template <bool Stores>
  QC_DEVICE void move(char* row, float (&held)[lane_states]) const {
    QC_UNROLL
    for (int i = 0; i < lane_states; i += 4) {
      float* place = reinterpret_cast<float*>(row) + (*this)[i];
      if (reinterpret_cast<uintptr_t>(place) % 16 != 0 || (*this)[i] + 4 > count) {
        QC_UNROLL
        for (int j = 0; j < 4; ++j) {
          if ((*this)[i] + j < count) Stores ? place[j] = held[i + j] : held[i + j] = place[j];
        }
      } else if constexpr (Stores) {
        *reinterpret_cast<float4*>(place) = {held[i], held[i + 1], held[i + 2], held[i + 3]};
      } else {
        const float4 four = *reinterpret_cast<const float4*>(place);
        memcpy(held + i, &four, sizeof four);
      }
    }
  }
};

template <qc_dtype Dtype>
__global__ void __launch_bounds__(serial_threads)
    scan_serially(const __grid_constant__ Scan scan, const SerialShares shares) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int index = shares.by_blocks.quotient(static_cast<int>(blockIdx.x));
  const CheckedBatch checked = scan.checked_batch();
  const ScanSequence sequence = scan.sequence(checked, index);
  const int lanes = 1 << shares.lane_bits;
  const int cg = (blockIdx.x - index * shares.blocks) * (serial_threads >> shares.lane_bits) +
                 (threadIdx.x >> shares.lane_bits);
  if (cg < scan.channels && (lane_index() & (lanes - 1)) == 0) scan.mark_outputs(checked, sequence, cg);
  __syncwarp();
  if (sequence.length < 0 || sequence.length > shares.longest) return;
  const int channel = smaller(cg, scan.channels - 1);
  const int group = shares.by_group_channels.quotient(channel);
  const LaneStates own{cg < scan.channels ? scan.states : 0, 4 * (lane_index() & (lanes - 1)), 4 * lanes};
  float held[lane_states] = {}, rates[lane_states] = {};
  if (sequence.has_state) own.move<false>(scan.state.row(sequence.slot, channel).data, held);
  own.move<false>(scan.rates.row(channel).data, rates);
  QC_ROLLED
  for (int token = 0; token < sequence.length; ++token) {
    const auto load = [&](Vector row) { return load_float(row.data, Dtype, sequence.first + token); };
    const float step = scan.step(channel, load(scan.delta.row(channel)));
    const float input = load(scan.u.row(channel));
    const float gate = scan.z.present() ? load(scan.z.row(channel)) : 0;
    float sum = 0;
    QC_UNROLL
    for (int i = 0; i < lane_states; ++i) {
      if (own[i] >= own.count) continue;
      held[i] =
          fmaf(quick_exp2(step * log2_e * rates[i]), held[i], step * input * load(scan.b.row(group, own[i])));
      sum = fmaf(held[i], load(scan.c.row(group, own[i])), sum);
    }
    for (int distance = 1; distance < lanes; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    if (own.first == 0 && cg < scan.channels)
      store_float(scan.y.row(channel).data, Dtype, sequence.first + token,
                  scan.output(channel, sum, input, gate));
    const int slot = scan.stores_after(sequence, token) ? scan.slot_after(sequence, token) : -1;
    if (slot >= 0) own.move<true>(scan.state.row(slot, channel).data, held);
  }
}

class CudaScan : public Kernel {
 public:
  explicit CudaScan(const Planning& planning) {
    Arguments in(planning, slots_);
    const Scan planned(in);
    if (planned.dtype == QC_F16) plan<QC_F16>(planning);
    if (planned.dtype == QC_BF16) plan<QC_BF16>(planning);
    if (planned.dtype == QC_F32) plan<QC_F32>(planning);
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const Scan scan(in);
    const auto blocks = [&](int64_t of_sequence) {
      return dim3(Arguments::checked_extent("the count of blocks", scan.batch.count * of_sequence));
    };
    // With no more tokens than sequences, a second launch would cost more than it saves.
    const bool has_long = scan.batch.tokens > larger(scan.batch.count, longest_serial);
    if (has_long) {
      const Grid grid{blocks(scan.groups * blocks_of_group(scan)), 32 * scan_warps, sizeof(ScanMemory), 1,
                      true};
      parallel_.launch(call, grid, scan, longest_serial + 1);
    }
    const SerialShares shares(scan, has_long ? longest_serial : INT32_MAX);
    serial_.launch(call, {blocks(shares.blocks), serial_threads, 0, 1, true}, scan, shares);
  }

 private:
  template <qc_dtype Dtype>
  void plan(const Planning& planning) {
    parallel_ = {planning, scan_in_parallel<Dtype>};
    serial_ = {planning, scan_serially<Dtype>};
  }

  std::vector<Slot> slots_;
  GpuKernel<Scan, int> parallel_;
  GpuKernel<Scan, SerialShares> serial_;
};

}  // namespace

void add_cuda_scan(Plugin& plugin) { plugin.add<CudaScan>("selective_scan", QC_CUDA); }

}  // namespace qc::ssm
