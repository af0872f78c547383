#include "two_gpus.hpp"

#include <cuda.h>
#include <cuda_runtime_api.h>

TwoGpus two_gpus;

cudaError_t cudaGetDevice(int* device) {
  *device = two_gpus.current != nullptr ? static_cast<int>(two_gpus.current - two_gpus.has_context.data())
                                        : two_gpus.chosen;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  two_gpus.chosen = device;
  two_gpus.current = &two_gpus.has_context.at(device);
  *two_gpus.current = true;
  return cudaSuccess;
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  *pctx = reinterpret_cast<CUcontext>(two_gpus.current);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  two_gpus.current = reinterpret_cast<bool*>(ctx);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned* flags, int* active) {
  *flags = 0;
  *active = two_gpus.has_context.at(dev) ? 1 : 0;
  return CUDA_SUCCESS;
}
