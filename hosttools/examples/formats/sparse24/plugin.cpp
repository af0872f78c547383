// The plugin's entry point, which adds a kernel of its own to those that the SDK builds.
#include <quixicore/sdk/cpu.hpp>

#include "sparse_gemv.hpp"

namespace {

// The core has checked every argument against the manifest before run() is called.
class SparseGemv : public Kernel {
 protected:
  explicit SparseGemv(const Planning& planning)
      : w_(planning.slot("w")), x_(planning.slot("x")), y_(planning.slot("y")) {}

  [[nodiscard]] SparseProduct product(const Call& call) const {
    const qc_weights& w = *call.weights(w_);
    return {static_cast<const uint8_t*>(w.data), w.rows, w.cols / Sparse24::block_length,
            call.data<const float>(x_), call.data<float>(y_)};
  }

 private:
  Slot w_, x_, y_;
};

struct OnCpu : SparseGemv {
  explicit OnCpu(const Planning& planning) : SparseGemv(planning) {}

  void run(const Call& call) const override {
    const SparseProduct job = product(call);
    parallel_for(job.rows, [&](int64_t row) { job.y[row] = job.partial_sum(row, 0, 1); });
  }
};

#ifdef QC_WITH_CUDA
struct OnGpu : SparseGemv {
  explicit OnGpu(const Planning& planning) : SparseGemv(planning), kernel(planning, sparse_gemv_kernel()) {}

  void run(const Call& call) const override {
    const SparseProduct job = product(call);
    kernel.launch(call, grid_for(32 * job.rows, 256), job);
  }

  GpuKernel<SparseProduct> kernel;
};
#endif

}  // namespace

QC_PLUGIN(plugin) {
  add_format_operations(plugin);
  plugin.add<OnCpu>("sparse_gemv", QC_CPU, QC_PLUGIN_NAME);
#ifdef QC_WITH_CUDA
  plugin.add<OnGpu>("sparse_gemv", QC_CUDA, QC_PLUGIN_NAME);
#endif
}
