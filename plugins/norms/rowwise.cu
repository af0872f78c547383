#include <kernels/blockwise/cuda.cuh>
#include <kernels/rowwise/cuda.cuh>

#include "operations.hpp"

void qc::norms::add_cuda_rowwise(sdk::Plugin& plugin) {
  add_rowwise_operations<CudaRowwise, CudaBlockwise>(plugin);
}
