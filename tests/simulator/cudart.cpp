// The part of the CUDA runtime that plugins call. GPU memory is the host's, and a stream's work is done at
// once, unless a graph is being captured.
#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#pragma GCC visibility pop

#include <cuda.h>

#include <chrono>
#include <fstream>
#include <map>
#include <mutex>
#include <set>

#include "instructions.hpp"

namespace qc::sim {
namespace {

constexpr int shared_bytes_per_block = (QC_SIM_ARCH == 90 ? 227 : 99) << 10;

using Graph = std::vector<std::function<void()>>;
using Clock = std::chrono::steady_clock;

// By default so few that small problems take several waves.
int multiprocessors() {
  const char* const asked = std::getenv("QUIXICORE_SIMULATED_MULTIPROCESSORS");
  return asked != nullptr ? std::stoi(asked) : 6;
}

struct Kernel {
  Binder bind;
  size_t most_shared_bytes = 48 << 10;
};

std::mutex kernels_mutex;
std::map<const void*, Kernel> kernels;
thread_local Graph* capture = nullptr;

// For unlaunched.py.
void note_launch(const void* kernel) {
  static const char* const path = std::getenv("QUIXICORE_SIMULATED_LAUNCHES");
  static std::set<const void*> noted;
  const std::lock_guard lock(kernels_mutex);
  Dl_info place{};
  if (path == nullptr || !noted.insert(kernel).second || dladdr(kernel, &place) == 0) return;
  std::ofstream(path, std::ios::app) << static_cast<const char*>(kernel) -
                                            static_cast<const char*>(place.dli_fbase)
                                     << ' ' << place.dli_fname << '\n';
}

Kernel& kernel_at(const void* address) {
  const std::lock_guard lock(kernels_mutex);
  return kernels.at(address);
}

cudaError_t enqueue(const std::function<void()>& work) {
  capture != nullptr ? capture->push_back(work) : work();
  return cudaSuccess;
}

template <class T, class Value>
cudaError_t give(T* result, Value value) {
  *result = value;
  return cudaSuccess;
}

template <class T, class Handle>
cudaError_t destroy(Handle handle) {
  delete reinterpret_cast<T*>(handle);
  return cudaSuccess;
}

CUresult current_context(CUcontext* context) {
  *context = nullptr;
  return CUDA_SUCCESS;
}

CUresult encode_map(CUtensorMap* map, CUtensorMapDataType type, uint32_t rank, void* data,
                    const uint64_t* extents, const uint64_t* strides, const uint32_t* box) {
  TensorDescription tensor{
      static_cast<uint8_t*>(data), type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1U : 2U, {}, {}, {box[0], box[1]}};
  bool valid = reinterpret_cast<uintptr_t>(data) % 16 == 0 && box[1] >= 1 && box[1] <= 256;
  for (uint32_t axis = 0; axis < rank; ++axis) {
    tensor.extents[axis] = extents[axis];
    if (axis > 0) tensor.strides[axis - 1] = strides[axis - 1];
    valid = valid && extents[axis] > 0 &&
            (axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] >> 40 == 0));
  }
  std::memcpy(map, &tensor, sizeof tensor);
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

void add_kernel(const void* address, Binder binder) {
  const std::lock_guard lock(kernels_mutex);
  kernels.try_emplace(address, Kernel{std::move(binder)});
}

}  // namespace qc::sim

using namespace qc::sim;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "the simulator refused it"; }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaGetDevice(int* gpu) { return give(gpu, 0); }
cudaError_t cudaSetDevice(int gpu) { return gpu == 0 ? cudaSuccess : cudaErrorInvalidDevice; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  std::strcpy(properties->name, "Simulator");
  properties->major = QC_SIM_ARCH / 10;
  properties->minor = QC_SIM_ARCH % 10;
  properties->multiProcessorCount = multiprocessors();
  properties->sharedMemPerBlockOptin = shared_bytes_per_block;
  properties->sharedMemPerMultiprocessor = shared_bytes_per_block + 1024;
  properties->l2CacheSize = 1 << 20;
  return give(&properties->totalGlobalMem, size_t{4} << 30);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  return give(&attributes->ptxVersion, QC_SIM_ARCH);
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) kernel_at(function).most_shared_bytes = value;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  const Kernel& kernel = kernel_at(function);
  note_launch(function);
  Launch launch{config->gridDim, static_cast<int>(config->blockDim.x),
                static_cast<int>(config->dynamicSmemBytes), 1, kernel.bind(arguments)};
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    if (config->attrs[i].id == cudaLaunchAttributeClusterDimension)
      launch.cluster_blocks = config->attrs[i].val.clusterDim.x;
  }
  if (config->dynamicSmemBytes > kernel.most_shared_bytes || launch.threads < 1 || launch.threads > 1024 ||
      std::max(launch.blocks.y, launch.blocks.z) > 65535 || launch.blocks.x % launch.cluster_blocks != 0)
    return cudaErrorInvalidConfiguration;
  return enqueue([launch] { run(launch); });
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult*) {
#endif
  return give(function, std::string_view(name) == "cuCtxGetCurrent" ? reinterpret_cast<void*>(current_context)
                                                                    : reinterpret_cast<void*>(encode_map));
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return give(free, *total = size_t{4} << 30); }

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (posix_memalign(memory, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  std::memset(*memory, 0xFF, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void*) {
  return give(&attributes->type, cudaMemoryTypeDevice);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return enqueue([=] { std::memmove(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  return enqueue([=] { std::memset(to, byte, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return give(stream, reinterpret_cast<cudaStream_t>(new char));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy<char>(stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  return capture == nullptr ? cudaSuccess : cudaErrorStreamCaptureUnsupported;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return give(event, reinterpret_cast<cudaEvent_t>(new Clock::time_point));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy<Clock::time_point>(event); }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  return enqueue([event] { *reinterpret_cast<Clock::time_point*>(event) = Clock::now(); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto time = *reinterpret_cast<Clock::time_point*>(end) - *reinterpret_cast<Clock::time_point*>(start);
  return give(milliseconds, std::chrono::duration<float, std::milli>(time).count());
}

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return give(&capture, new Graph); }

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  return give(graph, reinterpret_cast<cudaGraph_t>(std::exchange(capture, nullptr)));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  return give(ready, reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph))));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t) {
  for (const auto& work : *reinterpret_cast<Graph*>(graph)) enqueue(work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy<Graph>(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return destroy<Graph>(graph); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
