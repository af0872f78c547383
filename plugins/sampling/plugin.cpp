#include <kernels/blockwise/cpu.hpp>

#include "operations.hpp"

QC_PLUGIN(plugin) {
  qc::sampling::add_operations<qc::kernels::CpuBlockwise>(plugin);
#ifdef QC_WITH_CUDA
  qc::sampling::add_cuda_operations(plugin);
#endif
}
