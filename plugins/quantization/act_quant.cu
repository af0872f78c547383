// act_quant, bound by memory. A group of threads takes a task, and its threads take turns at chunks of 8
// values.
//
//   x -16-byte loads-> registers -> range -> (cg) -> scale -> codes -8-byte stores->
//
// A thread keeps its last four chunks, so tasks of up to 16384 values are read once. Unaligned views, and a
// thread that meets an extreme value or scale, go value by value through QuantRule, which gives the same
// bits.
#include <kernels/common/chunks.cuh>
#include <quixicore/sdk/cuda/threads.cuh>

#include "act_quant_job.hpp"

namespace qc::quantization {
namespace {

constexpr int held_chunks = ThreadGroups::held_chunks;

QC_DEVICE void report_fault(const ActQuantJob& job) {
  if (job.status != nullptr) atomicOr(job.status, QC_FAULT_VALUE);
}

// Unlike QuantRule::range_of, this lets NaN and infinity in, so that one test finds them afterwards.
QC_DEVICE void stretch(ValueRange& range, float value) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(range.low) : "f"(value));
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(range.high) : "f"(value));
}

// Every thread of the block calls it.
QC_DEVICE ValueRange range_of_cg(ValueRange range, int threads) {
  __shared__ ValueRange of_warp[ThreadGroups::most_threads / 32];
  const auto across_lanes = [&](int lanes) {
    QC_ROLLED
    for (int distance = lanes / 2; distance > 0; distance /= 2)
      range.include({__shfl_xor_sync(~0U, range.low, distance), __shfl_xor_sync(~0U, range.high, distance)});
  };
  across_lanes(smaller(threads, 32));
  if (threads <= 32) return range;
  __syncthreads();
  if (lane_index() == 0) of_warp[threadIdx.x / 32] = range;
  __syncthreads();
  range = of_warp[lane_index() & (threads / 32 - 1)];
  across_lanes(threads / 32);
  return range;
}

// One thread's chunks of one task. Past the last task it has none.
template <qc_dtype Dtype>
class TaskShare {
 public:
  QC_DEVICE TaskShare(const ActQuantJob& job, const ThreadGroups& groups, int64_t task)
      : job_(job),
        x_(static_cast<const char*>(job.x) + job.offset(task, job.x_stride) * float_bytes(Dtype)),
        codes_(job.codes + job.offset(task, job.codes_stride)),
        length_(task < job.tasks ? job.task_length : 0),
        first_((threadIdx.x & (groups.threads - 1)) * chunk_length),
        step_(groups.threads * chunk_length),
        by_chunks_(groups.vectors) {}

  QC_DEVICE ValueRange measure() {
    ValueRange range = ValueRange::empty();
    if (by_chunks_) {
      QC_ROLLED
      for (int start = first_; start < length_; start += held_chunks * step_) {
        hold(start);
        for_each_held([&](const Chunk<Dtype>& chunk, int /*column*/) {
          QC_UNROLL
          for (int i = 0; i < chunk_length; ++i) stretch(range, chunk[i]);
        });
      }
      by_chunks_ = range.low > -moderate && range.high < moderate;
      if (by_chunks_) return range;
    }
    range = ValueRange::empty();
    for_each_value([&](float value, int /*column*/) {
      range.include(job_.rule.range_of(value));
      if (!job_.rule.accepts(value)) report_fault(job_);
    });
    return range;
  }

  // After measure(). It goes backwards, to start with the chunks that are still held.
  QC_DEVICE void encode(Scaling scaling) {
    if (!by_chunks_ || !ChunkEncoder::serves(scaling)) {
      return for_each_value(
          [&](float value, int column) { codes_[column] = job_.rule.encode(value, scaling); });
    }
    const ChunkEncoder encoder(job_.rule, scaling);
    QC_ROLLED
    while (true) {
      for_each_held([&](const Chunk<Dtype>& chunk, int column) {
        *reinterpret_cast<uint2*>(codes_ + column) = encoder(chunk);
      });
      if (held_start_ == first_) return;
      hold(held_start_ - held_chunks * step_);
    }
  }

 private:
  QC_DEVICE void hold(int start) {
    held_start_ = start;
    for_each_held([&](Chunk<Dtype>& chunk, int column) {
      chunk = *reinterpret_cast<const Chunk<Dtype>*>(x_ + int64_t{column} * float_bytes(Dtype));
    });
  }

  template <class Visit>
  QC_DEVICE void for_each_held(Visit visit) {
    QC_UNROLL
    for (int i = 0; i < held_chunks; ++i) {
      if (held_start_ + i * step_ < length_) visit(held_[i], held_start_ + i * step_);
    }
  }

  template <class Visit>
  QC_DEVICE void for_each_value(Visit visit) const {
    QC_ROLLED
    for (int start = first_; start < length_; start += step_) {
      QC_ROLLED
      for (int column = start; column < smaller(start + chunk_length, length_); ++column)
        visit(load_float(x_, Dtype, column), column);
    }
  }

  const ActQuantJob& job_;
  const char* x_;
  uint8_t* codes_;
  int length_, first_, step_;
  bool by_chunks_;
  int held_start_ = first_;
  Chunk<Dtype> held_[held_chunks] = {};
};

template <qc_dtype Dtype, bool IsStatic>
__global__ void __launch_bounds__(ThreadGroups::most_threads, Dtype == QC_F32 ? 1 : 2)
    quantize_tasks(const __grid_constant__ ActQuantJob job, const __grid_constant__ ThreadGroups groups) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int cg_bits = __ffs(groups.threads) - 1;
  const int64_t block_tasks = blockDim.x >> cg_bits;
  const bool leads = (threadIdx.x & (groups.threads - 1)) == 0;
  ValueRange all_tasks = ValueRange::empty();
  QC_ROLLED
  for (int64_t first = blockIdx.x * block_tasks; first < job.tasks; first += gridDim.x * block_tasks) {
    const int64_t task = first + (threadIdx.x >> cg_bits);
    TaskShare<Dtype> share(job, groups, task);
    const ValueRange range = share.measure();
    if (groups.ranges != nullptr) {
      all_tasks.include(range);
      continue;
    }
    Scaling scaling;
    if constexpr (IsStatic) {
      scaling = job.load_scaling(smaller(task, job.tasks - 1));
      if (leads && !is_valid_scale(scaling.scale)) report_fault(job);
      if (job.spoils_whole_tasks() && range_of_cg(range, groups.threads).is_spoilt()) scaling.scale = NAN;
    } else {
      scaling = job.rule.scaling(range_of_cg(range, groups.threads));
      if (leads && task < job.tasks) job.store_scaling(task, scaling);
    }
    share.encode(scaling);
  }
  if (groups.ranges == nullptr) return;
  all_tasks = range_of_cg(all_tasks, blockDim.x);
  if (threadIdx.x == 0) groups.ranges[blockIdx.x] = all_tasks;
}

__global__ void __launch_bounds__(ThreadGroups::most_threads)
    scale_tensor(const __grid_constant__ ActQuantJob job, const ValueRange* ranges, int count) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  ValueRange range = ValueRange::empty();
  QC_ROLLED
  for (int i = threadIdx.x; i < count; i += blockDim.x) range.include(ranges[i]);
  range = range_of_cg(range, blockDim.x);
  if (threadIdx.x == 0) job.store_scaling(0, job.rule.scaling(range));
}

template <qc_dtype Dtype>
QuantizeKernel::Address kernel_for(bool is_static) {
  return is_static ? quantize_tasks<Dtype, true> : quantize_tasks<Dtype, false>;
}

}  // namespace

QuantizeKernel::Address quantize_tasks_kernel(qc_dtype dtype, bool is_static) {
  if (dtype == QC_F32) return kernel_for<QC_F32>(is_static);
  return dtype == QC_F16 ? kernel_for<QC_F16>(is_static) : kernel_for<QC_BF16>(is_static);
}

ScaleTensorKernel::Address scale_tensor_kernel() { return scale_tensor; }

}  // namespace qc::quantization
