#include "cublaslt.hpp"
#include "tiled.cuh"

namespace qc::matmul {
namespace {

__global__ void check_scales(const __grid_constant__ Product product) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  static_cast<void>(product.token_scale(0));
  static_cast<void>(product.column_factors(0));
}

}  // namespace

const void* scale_checking_kernel() { return reinterpret_cast<const void*>(check_scales); }

std::unique_ptr<Multiplier> gpu_multiplier_of_bytes(const Planning& planning, const Product& planned,
                                                    Kernel& kernel) {
  std::string variant = planning.text("variant");
  if (planned.operand_dtype == QC_I8)
    return std::make_unique<TiledMultiplier<Operands::int8>>(planning, variant, planned, kernel);
  if (planned.dtype == QC_F32) {
    if (variant == "tile_sm90")
      throw Error(QC_NOT_IMPLEMENTED, "the variant tile_sm90 sums fp8 with too few bits for an f32 result");
    variant = "tile_sm80";
  }
  return std::make_unique<TiledMultiplier<Operands::e4m3>>(planning, variant, planned, kernel);
}

}  // namespace qc::matmul
