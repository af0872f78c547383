// The tile kernels of the plugin's format for Hopper.
#define QC_SHARES_RARE_CODE
#include QC_FORMAT_HEADER

#include <kernels/format/tile_sm90.cuh>
#include <kernels/qgemm/mma/wgmma_int8.cuh>

namespace qc::kernels {

template <class F, class T, size_t Index = 0>
KernelAddress<HopperParams> find_hopper_kernel(HopperShape wanted) {
  constexpr HopperShape shape = hopper_shapes[Index];
  if constexpr (Index + 1 < std::size(hopper_shapes)) {
    if (wanted != shape) return find_hopper_kernel<F, T, Index + 1>(wanted);
  }
  if constexpr (shape.is_int8) {
    return gemm_kernel<HopperGemm<F, WgmmaInt8<F, shape.tokens>>>;
  } else {
    return gemm_kernel<HopperGemm<F, Wgmma<F, T, shape.tokens, shape.warp_tiles>>>;
  }
}

KernelAddress<HopperParams> hopper_kernel(qc_dtype dtype, HopperShape shape) {
  using F = QcPluginFormat;
  return dtype == QC_BF16 ? find_hopper_kernel<F, BF16>(shape) : find_hopper_kernel<F, F16>(shape);
}

}  // namespace qc::kernels
