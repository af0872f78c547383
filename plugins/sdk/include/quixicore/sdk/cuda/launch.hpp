// The host side of a CUDA kernel: readying it when planning, and launching it. Failures throw qc::Error.
#pragma once

#include <cuda_runtime_api.h>
#include <quixicore/sdk/plugin.hpp>

namespace qc::sdk {

void check_cuda(cudaError_t result, const char* doing);

qc_status describe_gpu(int32_t gpu, qc_gpu_info* info) noexcept;

// Makes a GPU current for a while. It never makes a context on another GPU.
class GpuScope {
 public:
  explicit GpuScope(int32_t gpu);
  ~GpuScope();
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;

 private:
  int previous_ = -1;  // -1 when nothing was changed
  void* previous_context_ = nullptr;
};

struct Grid {
  dim3 blocks;
  int threads;
  int shared_bytes = 0;
  int cluster_blocks = 1;  // along x
  // The kernel calls wait_for_previous_kernel(), so it may start early where the GPU can do that.
  bool dependent = false;
};

// A __global__ function, loaded on a plan's GPU so that even its first launch can be captured. It knows only
// the address: GpuKernel, below, also checks the arguments.
class GpuFunction {
 public:
  GpuFunction() = default;
  // With `large_shared` it may use all of a block's shared memory. A dry plan loads nothing, but
  // fails as well if the build has no code for its GPU.
  GpuFunction(const Planning& planning, const void* function, bool large_shared = false);

  // What its code was compiled for, as 80 or 90. An older target's PTX lacks the newer instructions.
  [[nodiscard]] int compiled_arch() const { return compiled_arch_; }

  // The arguments must have exactly the types of the function's parameters.
  template <class... Arguments>
  void launch(const Call& call, const Grid& grid, const Arguments&... arguments) const {
    const void* addresses[] = {&arguments...};
    launch_with(call, grid, addresses);
  }

 private:
  void launch_with(const Call& call, const Grid& grid, const void** arguments) const;

  const void* function_ = nullptr;
  int32_t gpu_ = 0;
  int compiled_arch_ = 0;
};

// A __global__ function with these parameters. Files that nvcc does not compile get kernels in this form.
template <class... Parameters>
struct KernelAddress {
  const void* address = nullptr;

  KernelAddress() = default;
  KernelAddress(void (*kernel)(Parameters...)) : address(reinterpret_cast<const void*>(kernel)) {}
};

template <class... Parameters>
class GpuKernel {
 public:
  using Address = KernelAddress<Parameters...>;

  GpuKernel() = default;
  GpuKernel(const Planning& planning, Address kernel, bool large_shared = false)
      : function_(planning, kernel.address, large_shared) {}

  [[nodiscard]] int compiled_arch() const { return function_.compiled_arch(); }

  void launch(const Call& call, const Grid& grid, const Parameters&... arguments) const {
    function_.launch(call, grid, arguments...);
  }

 private:
  GpuFunction function_;
};

// Blocks for a grid-stride loop over `count` items.
inline Grid grid_for(int64_t count, int threads) {
  constexpr int64_t most_blocks = 1 << 20;
  return {dim3(static_cast<unsigned>(std::min((count + threads - 1) / threads, most_blocks))), threads};
}

}  // namespace qc::sdk
