#include <cuda_runtime_api.h>

#include <cstdlib>

#include "stream.hpp"

namespace qc::ggml {
namespace {

void check_cuda(cudaError_t error, const char* doing) {
  if (error != cudaSuccess) throw Error(QC_RUNTIME_ERROR, cat(doing, ": ", cudaGetErrorString(error)));
}

bool has_feature(ggml_backend_t stock, std::string_view name) {
  ggml_backend_reg_t owner = ggml_backend_dev_backend_reg(ggml_backend_get_device(stock));
  const auto list = reinterpret_cast<ggml_backend_get_features_t>(
      ggml_backend_reg_get_proc_address(owner, "ggml_backend_get_features"));
  for (const ggml_backend_feature* feature = list(owner); feature->name != nullptr; ++feature) {
    if (feature->name == name) return true;
  }
  return false;
}

}  // namespace

// Only stock's pool of virtual memory never frees what a graph refers to. A GPU that has CUDA's pools has
// that.
bool can_capture(ggml_backend_t stock, int32_t gpu) {
  int has_pools = 0;
  check_cuda(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, gpu),
             "asking about the GPU");
  return has_pools != 0 && !has_feature(stock, "NO_VMM") && std::getenv("GGML_CUDA_POOL_DEBUG") == nullptr &&
         std::getenv("GGML_CUDA_DISABLE_GRAPHS") == nullptr;
}

// Only kernels overlap, so this parts those before it from those after.
void touch(int32_t gpu, void* stream, void* word) {
  check_cuda(cudaSetDevice(gpu), "choosing the GPU");
  check_cuda(cudaMemsetAsync(word, 0, sizeof(uint32_t), static_cast<cudaStream_t>(stream)),
             "clearing a word");
}

// The mode is relaxed, since stock's kernels may allocate.
std::function<void()> capture(int32_t gpu, void* stream, const std::function<void()>& enqueue) {
  auto* const captured = static_cast<cudaStream_t>(stream);
  check_cuda(cudaSetDevice(gpu), "choosing the GPU");
  check_cuda(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed), "starting a capture");
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t graph = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(captured, &graph);
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owned(graph, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check_cuda(ended, "ending a capture");
  cudaGraphExec_t made = nullptr;
  check_cuda(cudaGraphInstantiate(&made, graph, 0), "instantiating a graph");
  const std::shared_ptr<CUgraphExec_st> runnable(made, cudaGraphExecDestroy);
  check_cuda(cudaGraphUpload(made, captured), "uploading a graph");
  return [gpu, captured, runnable] {
    check_cuda(cudaSetDevice(gpu), "choosing the GPU");
    check_cuda(cudaGraphLaunch(runnable.get(), captured), "launching a graph");
  };
}

}  // namespace qc::ggml
