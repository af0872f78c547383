// A format's tile kernels for Hopper.
#include QC_FORMAT_HEADER

#include <quixicore/sdk/detail/format_kernels.hpp>
#include <quixicore/sdk/detail/tile_gemm_sm90.cuh>

namespace qc::sdk::detail {

template <class T, int Index = 0>
const void* find_hopper_kernel(HopperShape wanted) {
  constexpr HopperShape shape = hopper_shapes[Index];
  if constexpr (Index + 1 < hopper_shape_count) {
    if (wanted.tokens != shape.tokens || wanted.warp_tiles != shape.warp_tiles)
      return find_hopper_kernel<T, Index + 1>(wanted);
  }
  return address_of(tile_gemm_sm90<QcPluginFormat, T, shape.tokens, shape.warp_tiles, shape.max_threads>);
}

const void* hopper_kernel(qc_dtype dtype, HopperShape shape) {
  return dtype == QC_BF16 ? find_hopper_kernel<BF16>(shape) : find_hopper_kernel<F16>(shape);
}

}  // namespace qc::sdk::detail
