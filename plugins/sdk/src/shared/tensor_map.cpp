#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/tensor_map.hpp>

#include <cudaTypedefs.h>

namespace qc::sdk {
namespace {

// Through the runtime, so that a plugin needs no libcuda to load.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
  const cudaError_t result =
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault, &found);
#else
  const cudaError_t result =
      cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault, &found);
#endif
  check_cuda(result, "finding cuTensorMapEncodeTiled");
  if (function == nullptr)
    throw Error(QC_RUNTIME_ERROR, "the driver lacks cuTensorMapEncodeTiled; it needs to support CUDA 12");
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

}  // namespace

TensorMap make_tensor_map(int32_t gpu, const BoxedMatrix& matrix) {
  static const auto encoder = find_encoder();
  const cuuint64_t extents[] = {static_cast<cuuint64_t>(matrix.cols), static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t stride[] = {static_cast<cuuint64_t>(matrix.row_stride_bytes)};
  const cuuint32_t box[] = {static_cast<cuuint32_t>(box_row_bytes / matrix.element_bytes),
                            static_cast<cuuint32_t>(matrix.box_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const auto encode = [&] {
    return encoder(
        &map, matrix.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 2,
        const_cast<void*>(matrix.data), extents, stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult result = encode();
  if (result == CUDA_ERROR_INVALID_CONTEXT) {
    // A thread that has not called CUDA yet has no context, and only the runtime makes one current.
    const GpuScope scope(gpu);
    check_cuda(cudaSetDevice(gpu), "selecting the GPU");
    result = encode();
  }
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

}  // namespace qc::sdk
