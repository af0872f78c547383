#include "gpu.hpp"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace qc::bench::gpu {
namespace {

// What NVIDIA recommends for Hopper. With its own workspace cuBLAS allocates nothing during capture.
constexpr size_t workspace_bytes = size_t{32} << 20U;

void require(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(std::string("cuBLAS: ") + cublasGetStatusString(status));
  }
}

// Lives until the process ends: the CUDA runtime may be gone before a static's destructor runs.
struct Library {
  Library() {
    require(cublasCreate(&handle));
    if (cudaMalloc(&workspace, workspace_bytes) != cudaSuccess) require(CUBLAS_STATUS_ALLOC_FAILED);
  }

  cublasHandle_t handle = nullptr;
  void* workspace = nullptr;
};

}  // namespace

void cublas_f16(void* stream, const void* x, const void* w, void* y, int m, int n, int k) {
  static const Library library;
  require(cublasSetStream(library.handle, static_cast<cudaStream_t>(stream)));
  require(cublasSetWorkspace(library.handle, library.workspace, workspace_bytes));  // A new stream resets it.
  const float one = 1;
  const float zero = 0;
  // cuBLAS is column-major, so it computes transpose(y) = w * transpose(x).
  require(cublasGemmEx(library.handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, w, CUDA_R_16F, k, x,
                       CUDA_R_16F, k, &zero, y, CUDA_R_16F, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

}  // namespace qc::bench::gpu
