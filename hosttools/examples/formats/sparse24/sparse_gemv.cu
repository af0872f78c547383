#include <quixicore/sdk/cuda/threads.cuh>

#include "sparse_gemv.hpp"

namespace {

__global__ void sparse_gemv(const SparseProduct product) {
  for (int64_t row = grid_thread() / 32; row < product.rows; row += grid_threads() / 32) {
    const float sum = warp_reduce(product.partial_sum(row, lane_index(), 32), Add{});
    if (lane_index() == 0) product.y[row] = sum;
  }
}

}  // namespace

KernelAddress<SparseProduct> sparse_gemv_kernel() { return sparse_gemv; }
