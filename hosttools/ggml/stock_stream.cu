// ggml has no getter for a CUDA back end's stream, so this one file reads its private header.
#include <ggml-backend-impl.h>
#include <ggml-cuda/common.cuh>

namespace qc::ggml {

void* stream_of(ggml_backend_t stock) {
  ggml_backend_synchronize(stock);  // which makes the stream
  const auto& context = *static_cast<const ggml_backend_cuda_context*>(stock->context);
  return context.streams[context.device][0];
}

}  // namespace qc::ggml
