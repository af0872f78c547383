#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/tensor_map.hpp>

#include <cudaTypedefs.h>

namespace qc::sdk {
namespace {

// Through the runtime, so that a plugin needs no libcuda to load.
template <class Function>
Function find_in_driver(const std::string& name) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
  const cudaError_t result =
      cudaGetDriverEntryPointByVersion(name.c_str(), &function, 12000, cudaEnableDefault, &found);
#else
  const cudaError_t result = cudaGetDriverEntryPoint(name.c_str(), &function, cudaEnableDefault, &found);
#endif
  check_cuda(result, ("finding " + name).c_str());
  if (function == nullptr)
    throw Error(QC_RUNTIME_ERROR, "the driver lacks " + name + "; it needs to support CUDA 12");
  return reinterpret_cast<Function>(function);
}

// A thread that has not called CUDA yet has no context, and only the runtime makes one current.
void ensure_context(int32_t gpu) {
  static const auto get_current = find_in_driver<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  if (get_current(&context) == CUDA_SUCCESS && context != nullptr) return;
  check_cuda(cudaSetDevice(gpu), "selecting the GPU");
}

TensorMap encode(int32_t gpu, const BoxedStack& stack, uint32_t rank) {
  const GpuScope scope(gpu);
  static const auto encoder = find_in_driver<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  ensure_context(gpu);
  const BoxedMatrix& matrix = stack.first;
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t extents[] = {wide(matrix.cols), wide(matrix.rows), wide(stack.counts[0]),
                                wide(stack.counts[1])};
  const cuuint64_t strides[] = {wide(matrix.row_stride_bytes), wide(stack.stride_bytes[0]),
                                wide(stack.stride_bytes[1])};
  const cuuint32_t box[] = {static_cast<cuuint32_t>(box_row_bytes / matrix.element_bytes),
                            static_cast<cuuint32_t>(matrix.box_rows), 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  CUtensorMap map;
  const CUresult result = encoder(
      &map, matrix.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, rank,
      const_cast<void*>(matrix.data), extents, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw Error(QC_RUNTIME_ERROR, "the driver refused a tensor map of " + std::to_string(matrix.rows) +
                                      " x " + std::to_string(matrix.cols) + " with error " +
                                      std::to_string(result));
  }
  TensorMap copy;
  static_assert(sizeof copy == sizeof map);
  std::copy_n(reinterpret_cast<const uint8_t*>(&map), sizeof map, copy.opaque);
  return copy;
}

}  // namespace

TensorMap make_tensor_map(int32_t gpu, const BoxedMatrix& matrix) { return encode(gpu, {matrix, {}, {}}, 2); }
TensorMap make_stack_map(int32_t gpu, const BoxedStack& stack) { return encode(gpu, stack, 4); }

}  // namespace qc::sdk
