// The tile kernels of the plugin's format for Hopper.
#define QC_SHARES_RARE_CODE
#include QC_FORMAT_HEADER

#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/epilogue/tile_reduce_sm90.cuh>
#include <kernels/qgemm/gemm.cuh>
#include <kernels/qgemm/mainloop/warp_specialized_sm90.cuh>
#include <kernels/qgemm/scheduler/persistent.cuh>

namespace qc::kernels {

template <class F, class Mma>
using HopperGemm =
    Gemm<F, Mma, WarpSpecializedMainloop, HopperScheduler<Mma::is_large>, HopperEpilogue<F, Mma>>;

template <class F, class T, size_t Index = 0>
KernelAddress<HopperParams> find_hopper_kernel(HopperShape wanted) {
  constexpr HopperShape shape = hopper_shapes[Index];
  if constexpr (Index + 1 < std::size(hopper_shapes)) {
    if (wanted.tokens != shape.tokens || wanted.warp_tiles != shape.warp_tiles)
      return find_hopper_kernel<F, T, Index + 1>(wanted);
  }
  return gemm_kernel<HopperGemm<F, Wgmma<F, T, shape.tokens, shape.warp_tiles>>>;
}

KernelAddress<HopperParams> hopper_kernel(qc_dtype dtype, HopperShape shape) {
  using F = QcPluginFormat;
  return dtype == QC_BF16 ? find_hopper_kernel<F, BF16>(shape) : find_hopper_kernel<F, F16>(shape);
}

}  // namespace qc::kernels
