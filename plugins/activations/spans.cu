#include "operations.hpp"
#include "streams.cuh"

void qc::activations::add_cuda_spans(sdk::Plugin& plugin) {
  add_span_operations<CudaSpans, CudaStreams>(plugin);
}
