#include <quixicore/sdk/detail/blocks/cuda.cuh>
#include <quixicore/sdk/detail/spans/cuda.cuh>

#include "operations.hpp"

void qc::norms::add_cuda_spans(sdk::Plugin& plugin) { add_span_operations<CudaSpans, CudaBlocks>(plugin); }
