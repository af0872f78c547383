#include <kernels/blockwise/cpu.hpp>
#include <kernels/rowwise/cpu.hpp>

#include "operations.hpp"

QC_PLUGIN(plugin) {
  qc::norms::add_rowwise_operations<qc::kernels::CpuRowwise, qc::kernels::CpuBlockwise>(plugin);
#ifdef QC_WITH_CUDA
  qc::norms::add_cuda_rowwise(plugin);
#endif
}
