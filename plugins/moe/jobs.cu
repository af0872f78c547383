#include <quixicore/sdk/detail/blocks/cuda.cuh>
#include <quixicore/sdk/detail/spans/cuda.cuh>

#include "operations.hpp"

void qc::moe::add_cuda_operations(Plugin& plugin) { add_operations<CudaSpans, CudaBlocks>(plugin); }
