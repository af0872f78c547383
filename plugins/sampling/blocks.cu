#include <quixicore/sdk/detail/blocks/cuda.cuh>

#include "operations.hpp"

void qc::sampling::add_cuda_operations(sdk::Plugin& plugin) {
  add_operations<sdk::detail::CudaBlocks>(plugin);
}
