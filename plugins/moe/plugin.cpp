#include <kernels/blockwise/cpu.hpp>
#include <kernels/rowwise/cpu.hpp>

#include "operations.hpp"

QC_PLUGIN(plugin) {
  using namespace qc::moe;
  add_operations<CpuRowwise, CpuBlockwise>(plugin);
  add_cpu_products(plugin);
#ifdef QC_WITH_CUDA
  add_cuda_operations(plugin);
  add_cuda_products(plugin);
#endif
}
