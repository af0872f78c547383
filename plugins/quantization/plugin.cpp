#include <kernels/blockwise/cpu.hpp>

#include "kernels.hpp"
#include "turboquant.hpp"

QC_PLUGIN(plugin) {
  using namespace qc::quantization;
  add_cpu_act_quant(plugin);
  add_cpu_int8_gemm(plugin);
  turbo::add_operations<CpuBlockwise, turbo::PlainGroups>(plugin);
#ifdef QC_WITH_CUDA
  add_cuda_act_quant(plugin);
  add_cuda_int8_gemm(plugin);
  turbo::add_cuda_operations(plugin);
#endif
}
