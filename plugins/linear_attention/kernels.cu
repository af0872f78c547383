#include "based.cuh"
#include "delta.cuh"
#include "hedgehog.cuh"

void qc::linear::add_cuda_operations(Plugin& plugin) {
  add_jobs<CudaRecurrences<>, Decayed>(plugin, "linear_attention");
  add_jobs<CudaRecurrences<TaylorChunks>, Based>(plugin, "based_attention");
  add_jobs<CudaRecurrences<DeltaChunks>, ChunkedDelta>(plugin, "gdn_recurrence");
  hedgehog::add_operation<CudaRecurrences<>, hedgehog::CudaEnds>(plugin);
}
