// The products of expanded weights, which are the same for every format.
#include <kernels/format/tile_sm80.cuh>
#include <kernels/format/tile_sm90.cuh>
#include <kernels/qgemm/dequant/expanded.cuh>
#include <kernels/qgemm/mma/wgmma_expanded.cuh>

namespace qc::kernels {

KernelAddress<AmpereParams> expanded_ampere_kernel() { return gemm_kernel<AmpereInt8Gemm<Expanded>>; }
KernelAddress<HopperParams> expanded_hopper_kernel() {
  return gemm_kernel<HopperGemm<Expanded, WgmmaExpanded>>;
}

}  // namespace qc::kernels
