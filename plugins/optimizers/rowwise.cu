#include <kernels/rowwise/cuda.cuh>

#include "adamw.hpp"

void qc::optimizers::add_cuda_rowwise(sdk::Plugin& plugin) { add_operations<CudaRowwise>(plugin); }
