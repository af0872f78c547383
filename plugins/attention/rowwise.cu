#include <kernels/rowwise/cuda.cuh>

#include "operations.hpp"

void qc::attention::add_cuda_rowwise(sdk::Plugin& plugin) {
  add_rowwise_operations<kernels::CudaRowwise>(plugin);
}
