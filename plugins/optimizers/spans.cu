#include <quixicore/sdk/detail/spans/cuda.cuh>

#include "adamw.hpp"

void qc::optimizers::add_cuda_spans(sdk::Plugin& plugin) { add_operations<CudaSpans>(plugin); }
