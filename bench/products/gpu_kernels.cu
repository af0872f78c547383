// Kernels that mark the hardware's limits: reading, copying and launching.
#include "gpu.hpp"

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

namespace qc::bench::gpu {
namespace {

constexpr unsigned threads = 256;
constexpr unsigned loads = 8;  // in flight for each thread
constexpr uint64_t vectors_per_block = uint64_t{threads} * loads;

// Nothing is read twice, so L1 is bypassed.
__device__ __forceinline__ uint4 load_streaming(const uint4* address) {
  uint4 value;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(address));
  return value;
}

__device__ __forceinline__ uint64_t vector_index(unsigned load) {
  return blockIdx.x * vectors_per_block + threadIdx.x + load * threads;
}

__device__ __forceinline__ void load_share(const uint4* from, uint64_t count, uint4 (&values)[loads]) {
#pragma unroll
  for (unsigned i = 0; i < loads; ++i) {
    values[i] = vector_index(i) < count ? load_streaming(from + vector_index(i)) : uint4{};
  }
}

// Under dependent launch it reads while the kernel before it drains, as a matmul may with its weights.
__global__ void __launch_bounds__(threads) read_kernel(const uint4* from, uint64_t count, uint32_t* sink) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  uint4 values[loads];
  load_share(from, count, values);
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  uint32_t digest = 0;
#pragma unroll
  for (const uint4& value : values) digest ^= value.x ^ value.y ^ value.z ^ value.w;
  // Almost never true, but it keeps the loads alive.
  if (digest == 0x9E3779B9U) *sink = digest;
}

__global__ void __launch_bounds__(threads) copy_kernel(const uint4* from, uint64_t count, uint4* to) {
  uint4 values[loads];
  load_share(from, count, values);
#pragma unroll
  for (unsigned i = 0; i < loads; ++i) {
    if (vector_index(i) < count) to[vector_index(i)] = values[i];
  }
}

__global__ void do_nothing() {}

template <class... Params>
void launch(void (*kernel)(Params...), uint64_t vectors, void* stream, bool dependent, Params... params) {
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim.x = vectors == 0 ? 1 : static_cast<unsigned>((vectors - 1) / vectors_per_block + 1);
  config.gridDim.y = config.gridDim.z = 1;
  config.blockDim = dim3(threads);
  config.stream = static_cast<cudaStream_t>(stream);
  config.attrs = &overlap;
  config.numAttrs = dependent ? 1 : 0;
  const cudaError_t error = cudaLaunchKernelEx(&config, kernel, params...);
  if (error != cudaSuccess) {
    throw std::runtime_error(std::string("cannot launch a baseline kernel: ") + cudaGetErrorString(error));
  }
}

}  // namespace

void read_only(void* stream, const void* from, uint64_t bytes, void* sink, bool dependent_launch) {
  const uint64_t count = bytes / sizeof(uint4);
  launch(read_kernel, count, stream, dependent_launch, static_cast<const uint4*>(from), count,
         static_cast<uint32_t*>(sink));
}

void copy(void* stream, void* to, const void* from, uint64_t bytes) {
  const uint64_t count = bytes / sizeof(uint4);
  launch(copy_kernel, count, stream, false, static_cast<const uint4*>(from), count, static_cast<uint4*>(to));
}

void empty_kernel(void* stream) { launch(do_nothing, 0, stream, false); }

}  // namespace qc::bench::gpu
