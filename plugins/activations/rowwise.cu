#include "operations.hpp"
#include "streams.cuh"

void qc::activations::add_cuda_rowwise(sdk::Plugin& plugin) {
  add_rowwise_operations<CudaRowwise, CudaStreams>(plugin);
}
