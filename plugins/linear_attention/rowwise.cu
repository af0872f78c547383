#include <kernels/rowwise/cuda.cuh>

#include "operations.hpp"

void qc::linear::add_cuda_rowwise(sdk::Plugin& plugin) { add_rowwise_operations<CudaRowwise>(plugin); }
