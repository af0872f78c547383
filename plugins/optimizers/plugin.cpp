#include <kernels/rowwise/cpu.hpp>

#include "adamw.hpp"

QC_PLUGIN(plugin) {
  qc::optimizers::add_operations<qc::kernels::CpuRowwise>(plugin);
#ifdef QC_WITH_CUDA
  qc::optimizers::add_cuda_rowwise(plugin);
#endif
}
