#include <kernels/rowwise/cpu.hpp>

#include "operations.hpp"

QC_PLUGIN(plugin) {
  qc::activations::add_rowwise_operations<qc::kernels::CpuRowwise>(plugin);
#ifdef QC_WITH_CUDA
  qc::activations::add_cuda_rowwise(plugin);
#endif
}
