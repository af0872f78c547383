#include <quixicore/sdk/cpu.hpp>

#include <numeric>

#include "total.hpp"

struct CpuTotal : TotalKernel {
  using TotalKernel::TotalKernel;

  void run(const qc::sdk::Call& call) const override {
    const Terms all = terms(call);
    auto* held = static_cast<float*>(call.launch().workspace);
    qc::sdk::parallel_for(all.count, [&](int64_t i) { held[i] = all[i]; });
    const auto sum = static_cast<float>(std::accumulate(held, held + all.count, 0.0));
    if (!qc::sdk::is_finite(sum)) qc::sdk::fail_on_data(call, QC_FAULT_VALUE, "x is not finite");
    *call.data<float>(total) = sum;
  }
};

QC_PLUGIN(plugin) {
  qc::sdk::add_format_operations(plugin);
  plugin.add<CpuTotal>("kept_total", QC_CPU);
#ifdef QC_WITH_CUDA
  add_cuda_total(plugin);
#endif
}
