// One call of act_quant as plain values, and the GPU kernels that take it.
#pragma once

#include <kernels/common/act_quant.hpp>
#ifdef QC_WITH_CUDA
#include <quixicore/sdk/cuda/launch.hpp>
#endif

namespace qc::quantization {
using namespace kernels;

// x is cut into tasks: its rows, or their groups. Each has its own scale, unless all share one.
struct ActQuantJob {
  QuantRule rule;
  qc_dtype dtype;
  bool one_scale;
  bool is_static;  // scale and zero are read, not written
  int32_t task_length;
  int32_t tasks_per_row;
  int64_t tasks;
  const void* x;
  int64_t x_stride;
  uint8_t* codes;
  int64_t codes_stride;
  float* scale;
  int32_t* zero;     // null when symmetric
  uint32_t* status;  // may be null

  // Where a task starts in a tensor with that stride.
  [[nodiscard]] QC_HD int64_t offset(int64_t task, int64_t stride) const {
    const int64_t row = tasks_per_row == 1 ? task : task / tasks_per_row;
    return row * stride + (task - row * tasks_per_row) * task_length;
  }

  [[nodiscard]] QC_HD Scaling load_scaling(int64_t task) const {
    const int64_t index = one_scale ? 0 : task;
    return {valid_or_nan(scale[index]), zero != nullptr ? zero[index] : 0};
  }

  // A static scale cannot become NaN, and among asymmetric codes a lone invalid one would look like any
  // other.
  [[nodiscard]] QC_HD bool spoils_whole_tasks() const { return is_static && rule.asymmetric; }

  QC_HD void store_scaling(int64_t task, Scaling scaling) const {
    scale[task] = scaling.scale;
    if (zero != nullptr) zero[task] = scaling.zero;
  }
};

// How the GPU's threads share the tasks.
struct ThreadGroups {
  static constexpr int chunk_length = 8;  // values that a thread loads at once
  static constexpr int held_chunks = 4;   // chunks that it keeps in registers
  static constexpr int most_threads = 512;

  int32_t threads;     // on one task: a power of two, and the whole block when more than a warp
  bool vectors;        // every task is whole, aligned chunks
  ValueRange* ranges;  // if set, each block only writes the range of its values here
};

#ifdef QC_WITH_CUDA
using QuantizeKernel = GpuKernel<ActQuantJob, ThreadGroups>;
using ScaleTensorKernel = GpuKernel<ActQuantJob, const ValueRange*, int>;  // for one block

QuantizeKernel::Address quantize_tasks_kernel(qc_dtype dtype, bool is_static);
ScaleTensorKernel::Address scale_tensor_kernel();
#endif

}  // namespace qc::quantization
