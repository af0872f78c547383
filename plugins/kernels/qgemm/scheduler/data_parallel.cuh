// One whole tile for each block. Tokens vary fastest, so that blocks which share weights run together.
#pragma once

#include <kernels/dense/tiles.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

template <class Product, int Tokens, int Rows>
struct DataParallelScheduler {
  using Params = Product;
  static constexpr bool is_persistent = false;

  dense::Corner tile;

  QC_DEVICE explicit DataParallelScheduler(const Product& product) {
    const uint32_t down = ceil_div(product.tokens, Tokens);
    tile = {static_cast<int>(blockIdx.x % down) * Tokens, static_cast<int>(blockIdx.x / down) * Rows};
  }

  QC_DEVICE static bool start() {
    wait_for_previous_kernel();
    return true;
  }
};

}  // namespace qc::kernels
