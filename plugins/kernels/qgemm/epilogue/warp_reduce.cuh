// The epilogue of an integer product whose warps have split K. Their accumulators meet in a fixed order.
#pragma once

#include <kernels/dense/tiles.hpp>
#include <kernels/qgemm/int8_problem.hpp>
#include <kernels/qgemm/layout/prepared.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

template <class Product, int Tokens, int Warps>
class WarpReduceEpilogue {
 public:
  QC_DEVICE WarpReduceEpilogue(const Product& product, dense::Corner tile) : product_(product), tile_(tile) {}

  template <class Mma>
  QC_DEVICE void take(const Mma& mma, uint8_t* /*scratch*/) const {
    __shared__ float of_warp[Warps][Tokens][stride];
    mma.store(of_warp[warp_index()][0], stride);
    const int warp = warp_index();
    __syncthreads();
    if (tile_.row + lane_index() >= product_.rows) return;
    QC_ROLLED
    for (int token = warp; token < smaller(Tokens, product_.tokens - tile_.token); token += Warps) {
      float sum = 0;
      for (const auto& part : of_warp) sum += part[token][lane_index()];
      product_.finish(tile_.token + token, tile_.row + lane_index(), sum);
      if (!is_valid_scale(product_.token_scaling(tile_.token + token).scale) && product_.status != nullptr)
        atomicOr(product_.status, QC_FAULT_VALUE);
    }
  }

  QC_DEVICE static void store(const uint8_t* /*scratch*/) {}

 private:
  // The padding puts the tokens of a store in different banks.
  static constexpr int stride = n_tile_rows + 4;

  const Product& product_;
  dense::Corner tile_;
};

}  // namespace qc::kernels
