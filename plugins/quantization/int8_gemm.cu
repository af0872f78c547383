#include <kernels/dense/launcher.cuh>

#include "int8_epilogue.cuh"
#include "kernels.hpp"

namespace qc::quantization {
namespace {

class CudaInt8Gemm : public Int8GemmKernel {
 public:
  explicit CudaInt8Gemm(const Planning& planning)
      : Int8GemmKernel(planning), launcher_(planning, planning.text("variant"), planned().cols) {
    launcher_.explain({planned().tokens, planned().rows}, *this);
  }

 private:
  void multiply(const Call& call, const IntProduct& given) const override {
    launcher_.launch(call, with_weights(call, given));
  }

  dense::Launcher<Int8Product> launcher_;
};

}  // namespace

void add_cuda_int8_gemm(Plugin& plugin) { plugin.add<CudaInt8Gemm>("qgemm_int", QC_CUDA, "int8"); }

}  // namespace qc::quantization
