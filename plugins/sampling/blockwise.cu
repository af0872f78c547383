#include <kernels/blockwise/cuda.cuh>

#include "operations.hpp"

void qc::sampling::add_cuda_operations(sdk::Plugin& plugin) {
  add_operations<kernels::CudaBlockwise>(plugin);
}
