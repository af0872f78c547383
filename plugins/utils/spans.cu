#include <quixicore/sdk/detail/spans/cuda.cuh>

#include "operations.hpp"

void qc::utils::add_cuda_spans(sdk::Plugin& plugin) { add_span_operations<CudaSpans>(plugin); }
