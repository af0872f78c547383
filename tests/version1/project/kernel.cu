#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

#include "total.hpp"

using namespace qc::sdk;

__global__ void add_terms(Terms terms, float* total) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  float sum = 0;
  for (int64_t i = grid_thread(); i < terms.count; i += grid_threads()) sum += terms[i];
  sum = block_reduce(sum, Add{});
  if (warp_index() == 0 && lane_index() == 0) *total = sum;
}

struct CudaTotal : TotalKernel {
  GpuFunction function;

  explicit CudaTotal(const Planning& planning)
      : TotalKernel(planning), function(planning, reinterpret_cast<const void*>(add_terms)) {}

  void run(const Call& call) const override {
    function.launch(call, {.blocks = dim3(1), .threads = 256, .dependent = true}, terms(call),
                    call.data<float>(total));
  }
};

void add_cuda_total(Plugin& plugin) { plugin.add<CudaTotal>("kept_total", QC_CUDA); }
