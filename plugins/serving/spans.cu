#include <quixicore/sdk/detail/spans/cuda.cuh>

#include "operations.hpp"

void qc::serving::add_cuda_spans(sdk::Plugin& plugin) { add_span_operations<sdk::detail::CudaSpans>(plugin); }
