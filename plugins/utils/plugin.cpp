#include <kernels/rowwise/cpu.hpp>

#include "hadamard.hpp"
#include "operations.hpp"

QC_PLUGIN(plugin) {
  using namespace qc::utils;
  add_rowwise_operations<CpuRowwise>(plugin);
  add_jobs<CpuRowwise, CpuHadamard>(plugin, "hadamard");
#ifdef QC_WITH_CUDA
  add_cuda_rowwise(plugin);
  add_cuda_hadamard(plugin);
#endif
}
