#include <quixicore/sdk/cuda/launch.hpp>

#include <cstring>
#include <map>
#include <mutex>

#include "architectures.hpp"

namespace qc::sdk {
namespace {

std::string dotted(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string versions() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return "built with CUDA " + dotted(CUDART_VERSION) + "; " +
         (driver == 0 ? "no NVIDIA driver is installed" : "the driver supports CUDA " + dotted(driver));
}

qc_gpu_info query_gpu(int32_t gpu) {
  int count = 0;
  check_cuda(cudaGetDeviceCount(&count), "looking for GPUs");
  if (gpu < 0 || gpu >= count) {
    throw Error(QC_INVALID_ARGUMENT,
                "there is no GPU " + std::to_string(gpu) + "; this machine has " + std::to_string(count));
  }
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, gpu), "describing the GPU");
  qc_gpu_info info{QC_GPU_INFO_SIZE,
                   properties.major * 10 + properties.minor,
                   properties.multiProcessorCount,
                   static_cast<int32_t>(properties.sharedMemPerBlockOptin),
                   static_cast<int32_t>(properties.sharedMemPerMultiprocessor),
                   properties.l2CacheSize,
                   properties.totalGlobalMem,
                   {}};
  std::memcpy(info.name, properties.name, sizeof info.name - 1);
  return info;
}

}  // namespace

void check_cuda(cudaError_t result, const char* doing) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // The slot is shared with the host, which should not find our error in it.
  std::string message = std::string(doing) + ": " + cudaGetErrorString(result);
  if (result == cudaErrorInsufficientDriver || result == cudaErrorUnsupportedPtxVersion ||
      result == cudaErrorNoKernelImageForDevice) {
    message += " (" + versions() + ")";
  }
  throw Error(QC_RUNTIME_ERROR, message);
}

qc_status describe_gpu(int32_t gpu, qc_gpu_info* info) noexcept {
  return guarded([&] {
    if (info == nullptr || info->struct_size < QC_GPU_INFO_SIZE) {
      throw Error(QC_INVALID_ARGUMENT, "describe_gpu needs a qc_gpu_info with its struct_size set");
    }
    // The query takes about a millisecond, and every plan makes it.
    static std::mutex mutex;
    static std::map<int32_t, qc_gpu_info> known;
    const std::lock_guard lock(mutex);
    if (!known.contains(gpu)) known.emplace(gpu, query_gpu(gpu));
    std::memcpy(info, &known.at(gpu), QC_GPU_INFO_SIZE);
  });
}

GpuFunction::GpuFunction(const Planning& planning, const void* function, bool large_shared)
    : function_(function), gpu_(planning.raw().device.ordinal) {
  const qc_gpu_info& gpu = *planning.raw().gpu;
  if (planning.raw().dry != 0) {
    compiled_arch_ = detail::arch_that_serves(QC_ARCHITECTURES, gpu.arch);
    if (compiled_arch_ == 0)
      throw Error(QC_NOT_IMPLEMENTED,
                  "this build, for " QC_ARCHITECTURES ", has no code for sm_" + std::to_string(gpu.arch));
    return;
  }
  const GpuScope scope(gpu_);
  cudaFuncAttributes attributes{};
  check_cuda(
      cudaFuncGetAttributes(&attributes, function),
      ("loading a kernel on an sm_" + std::to_string(gpu.arch) + " GPU, from a build for " QC_ARCHITECTURES)
          .c_str());
  compiled_arch_ = attributes.ptxVersion;
  if (!large_shared) return;
  const int most = gpu.shared_bytes_per_block - static_cast<int>(attributes.sharedSizeBytes);
  check_cuda(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
             "raising a kernel's shared memory");
  // One split of L1 and shared memory for all launches, or one could not start beside another.
  check_cuda(cudaFuncSetAttribute(function, cudaFuncAttributePreferredSharedMemoryCarveout,
                                  cudaSharedmemCarveoutMaxShared),
             "raising a kernel's shared memory");
}

void GpuFunction::launch_with(const Call& call, const Grid& grid, const void** arguments) const {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  cudaLaunchAttribute attributes[2];
  cudaLaunchConfig_t config{grid.blocks,
                            dim3(grid.threads),
                            static_cast<size_t>(grid.shared_bytes),
                            static_cast<cudaStream_t>(call.launch().stream),
                            attributes,
                            0};
  if (grid.dependent && compiled_arch_ >= 90) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster_blocks > 1) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(grid.cluster_blocks), 1, 1};
  }
  const GpuScope scope(gpu_);
  check_cuda(cudaLaunchKernelExC(&config, function_, const_cast<void**>(arguments)), "launching a kernel");
}

}  // namespace qc::sdk
