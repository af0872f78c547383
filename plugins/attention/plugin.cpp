#include <kernels/rowwise/cpu.hpp>

#include "operations.hpp"
#include "problems.hpp"

QC_PLUGIN(plugin) {
  using namespace qc::attention;
  add_rowwise_operations<CpuRowwise>(plugin);
  add_cpu_attention(plugin);
#ifdef QC_WITH_CUDA
  add_cuda_rowwise(plugin);
  add_cuda_attention(plugin);
  add_cuda_backward(plugin);
#endif
}
