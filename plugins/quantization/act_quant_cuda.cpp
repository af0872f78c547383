#include <quixicore/sdk/cuda/launch.hpp>

#include <bit>

#include "kernels.hpp"

namespace qc::quantization {
namespace {

constexpr int least_block_threads = 128;
constexpr int most_measuring_blocks = 1024;

bool is_whole_chunks(const ActQuantJob& job) {
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  return (address(job.x) | job.x_stride * float_bytes(job.dtype)) % 16 == 0 &&
         (address(job.codes) | job.codes_stride | job.task_length) % ThreadGroups::chunk_length == 0;
}

class CudaActQuant : public ActQuantKernel {
 public:
  explicit CudaActQuant(const Planning& planning)
      : ActQuantKernel(planning),
        quantize_(planning, quantize_tasks_kernel(planned().dtype, false)),
        apply_scales_(planning, quantize_tasks_kernel(planned().dtype, true)),
        scale_tensor_(planning, scale_tensor_kernel()) {
    const auto needed = static_cast<uint32_t>(
        ceil_div(planned().task_length, ThreadGroups::chunk_length * ThreadGroups::held_chunks));
    cg_threads_ = smaller(static_cast<int>(std::bit_ceil(needed)), ThreadGroups::most_threads);
    if (planned().one_scale) workspace_bytes = most_measuring_blocks * sizeof(ValueRange);
    variant = planned().one_scale ? "two_pass" : "one_pass";
    reason = planned().one_scale
                 ? "a scale for the whole tensor must be found before any code, unless it is static"
                 : std::to_string(cg_threads_) + " threads find each scale and write its codes";
  }

 private:
  void quantize(const Call& call, const ActQuantJob& given) const override {
    ActQuantJob job = given;
    const ThreadGroups groups{cg_threads_, is_whole_chunks(job), nullptr};
    Grid grid =
        grid_for(job.tasks * groups.threads, groups.threads > 32 ? groups.threads : least_block_threads);
    grid.dependent = true;
    if (job.one_scale && !job.is_static) {
      write_tensor_scale(call, job, groups, grid);
      job.is_static = true;
    }
    (job.is_static ? apply_scales_ : quantize_).launch(call, grid, job, groups);
  }

  void write_tensor_scale(const Call& call, const ActQuantJob& job, ThreadGroups groups, Grid grid) const {
    const int blocks = smaller(static_cast<int>(grid.blocks.x), most_measuring_blocks);
    grid.blocks.x = blocks;
    groups.ranges = static_cast<ValueRange*>(call.launch().workspace);
    quantize_.launch(call, grid, job, groups);
    scale_tensor_.launch(call, {.blocks = dim3(1), .threads = ThreadGroups::most_threads, .dependent = true},
                         job, groups.ranges, blocks);
  }

  QuantizeKernel quantize_, apply_scales_;
  ScaleTensorKernel scale_tensor_;
  int cg_threads_ = 1;
};

}  // namespace

void add_cuda_act_quant(Plugin& plugin) { plugin.add<CudaActQuant>("act_quant", QC_CUDA); }

}  // namespace qc::quantization
