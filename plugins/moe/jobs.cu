#include <kernels/blockwise/cuda.cuh>
#include <kernels/rowwise/cuda.cuh>

#include "operations.hpp"

void qc::moe::add_cuda_operations(Plugin& plugin) { add_operations<CudaRowwise, CudaBlockwise>(plugin); }
