#include <kernels/common/first_fault.hpp>

#include "cpu.hpp"
#include "cublaslt.hpp"

namespace qc::matmul {
namespace {

std::unique_ptr<Multiplier> make_multiplier(const Planning& planning, [[maybe_unused]] const Product& planned,
                                            [[maybe_unused]] Kernel& kernel) {
  if (planning.raw().device.type == QC_CPU) {
    (void)planning.slot("variant");  // It names a GPU's code path, and the CPU has one.
    return std::make_unique<CpuMultiplier>();
  }
#ifdef QC_WITH_CUDA
  if (dtype_bytes(planned.operand_dtype) == 1) return gpu_multiplier_of_bytes(planning, planned, kernel);
  if (dtype_bytes(planned.operand_dtype) == 2) return gpu_multiplier_of_halves(planning, planned, kernel);
  return gpu_multiplier_of_singles(planning, planned, kernel);
#else
  throw Error(QC_NOT_IMPLEMENTED, "this plugin was built without CUDA");
#endif
}

template <auto Read, bool LibraryHasIt = false>
class Matmul : public Kernel {
 public:
  explicit Matmul(const Planning& planning) {
    Arguments in(planning, slots_);
    const Product planned = Read(in)[0];
    multiplier_ = make_multiplier(planning, planned, *this);
    if (!LibraryHasIt || planning.raw().device.type == QC_CPU) return;
#ifdef QC_WITH_CUBLASLT
    multiplier_ = with_cublaslt(planning, planned, *this, std::move(multiplier_));
#else
    if (planning.text("variant") == "cublaslt")
      throw Error(QC_NOT_IMPLEMENTED, "the variant cublaslt needs a build with that library's header");
#endif
  }

  void run(const Call& call) const override {
    FirstFault faults;
    Arguments in(call, slots_, &faults);
    for (const Product& product : Read(in)) {
      if (!product.is_empty()) multiplier_->multiply(call, product);
    }
    faults.fail_if_any(call);
  }

 private:
  std::vector<Slot> slots_;
  std::unique_ptr<Multiplier> multiplier_;
};

void add_operations(Plugin& plugin, int32_t device) {
  plugin.add<Matmul<read_dense, true>>("dense_gemm", device);
  plugin.add<Matmul<read_int8>>("int8_gemm", device);
  plugin.add<Matmul<read_fp8, true>>("fp8_scaled_gemm", device);
  plugin.add<Matmul<read_activated, true>>("linear_epilogue", device);
  plugin.add<Matmul<read_gated>>("gemm_gate_residual", device);
  plugin.add<Matmul<read_complex>>("complex_gemm", device);
}

}  // namespace
}  // namespace qc::matmul

QC_PLUGIN(plugin) {
  qc::matmul::add_operations(plugin, QC_CPU);
#ifdef QC_WITH_CUDA
  qc::matmul::add_operations(plugin, QC_CUDA);
#endif
}
