#include <quixicore/sdk/cpu.hpp>

#include "leaky_relu.hpp"

struct OnCpu : LeakyReluKernel {
  using LeakyReluKernel::LeakyReluKernel;

  void run(const qc::sdk::Call& call) const override {
    const LeakyRelu job = read(call);
    qc::sdk::parallel_for(job.count, job);
  }
};

QC_PLUGIN(plugin) {
  plugin.add<OnCpu>("leaky_relu", QC_CPU);
#ifdef QC_WITH_CUDA
  add_cuda_kernel(plugin);
#endif
}
