#include "cublaslt.hpp"
#include "tiled.cuh"

namespace qc::matmul {
namespace {

// After a product by cuBLASLt, which takes any scale.
__global__ void check_scales(const __grid_constant__ Product product) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (!is_nan(product.token_scale(0)) && !is_nan(product.column_factors(0).scale)) return;
  for (int token = 0; token < product.tokens; ++token) {
    for (int64_t row = grid_thread(); row < product.rows; row += grid_threads())
      product.store(token, row, NAN);
  }
}

}  // namespace

KernelAddress<Product> scale_checking_kernel() { return check_scales; }

std::unique_ptr<Multiplier> gpu_multiplier_of_bytes(const Planning& planning, const Product& planned,
                                                    Kernel& kernel) {
  if (planned.operand_dtype == QC_I8)
    return std::make_unique<TiledMultiplier<Operands::int8>>(planning, planned, kernel);
  const char* obstacle = planned.dtype == QC_F32 ? "sums fp8 with too few bits for an f32 result" : nullptr;
  return std::make_unique<TiledMultiplier<Operands::e4m3>>(planning, planned, kernel, obstacle);
}

}  // namespace qc::matmul
