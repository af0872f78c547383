#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

#include "leaky_relu.hpp"

using namespace qc::sdk;

__global__ void leaky_relu(LeakyRelu job) {
  for (int64_t i = grid_thread(); i < job.count; i += grid_threads()) job(i);
}

struct OnGpu : LeakyReluKernel {
  GpuKernel<LeakyRelu> function;

  explicit OnGpu(const Planning& planning) : LeakyReluKernel(planning), function(planning, leaky_relu) {}

  void run(const Call& call) const override {
    const LeakyRelu job = read(call);
    function.launch(call, grid_for(job.count, 256), job);
  }
};

void add_cuda_kernel(Plugin& plugin) { plugin.add<OnGpu>("leaky_relu", QC_CUDA); }
