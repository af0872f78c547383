#include <quixicore/sdk/detail/spans/cuda.cuh>

#include "turboquant.hpp"

void qc::quantization::turbo::add_cuda_operations(sdk::Plugin& plugin) { add_operations<CudaSpans>(plugin); }
