// A dense product on Hopper, as a composition. Blocks are persistent, and take tiles of up to 128 tokens by
// 256 rows.
#pragma once

#include <kernels/dense/mainloop_sm90.cuh>
#include <kernels/qgemm/gemm.cuh>
#include <quixicore/sdk/cuda/launch.hpp>

namespace qc::kernels::dense {

// Persistent. Both blocks of a pair take every step, even when one's tile lies outside y, since the other
// needs its loads.
template <class Product, int Rows>
class BandScheduler {
 public:
  using Params = HopperParams<Product>;
  static constexpr bool is_persistent = true;

  Corner tile;

  QC_DEVICE explicit BandScheduler(const Params& params) : tiling_(params.tiling) {
    down_ = tiling_.down({params.product.tokens, params.product.rows});
    across_ = tiling_.across({params.product.tokens, params.product.rows});
    index_ = blockIdx.x / tiling_.cluster_blocks();
  }

  QC_DEVICE bool start() {
    const int rank = blockIdx.x % tiling_.cluster_blocks();
    const uint32_t band_top = index_ / across_ / tiling_.band * tiling_.band;
    const uint32_t height = smaller<uint32_t>(tiling_.band, down_ - band_top);
    const uint32_t in_band = index_ - band_top * across_;
    const int token_tile = (band_top + in_band % height) * tiling_.token_blocks + rank % tiling_.token_blocks;
    const int row_tile = in_band / height * tiling_.row_blocks + rank / tiling_.token_blocks;
    tile = {token_tile * tiling_.tokens, row_tile * Rows};
    return true;
  }

  QC_DEVICE static bool is_last() { return false; }  // Nothing here is quicker for knowing it.

  QC_DEVICE bool next() {
    index_ += gridDim.x / tiling_.cluster_blocks();
    return index_ < down_ * across_ && start();
  }

 private:
  const HopperTiling& tiling_;
  uint32_t down_, across_, index_;
};

template <class Product, int Rows>
struct DenseWgmma {
  static constexpr int rows = Rows;
  AccumulatorOf<Product> acc[Rows / 2];
};

// Each warp stores its own accumulators.
template <class Product>
struct HopperEpilogue {
  const Product& product;
  Corner tile;

  QC_DEVICE HopperEpilogue(const HopperParams<Product>& params, Corner own)
      : product(params.product), tile(own) {}

  template <class Mma>
  QC_DEVICE void take(const Mma& mma, HopperScratch<Product> scratch) const {
    store_acc(product, scratch.factors, tile, {16 * warp_index(), 0}, mma.acc, scratch.staging);
  }

  QC_DEVICE static void store(HopperScratch<Product> /*scratch*/) {}
};

template <class Product, int Rows>
using HopperGemm = Gemm<Product, DenseWgmma<Product, Rows>, DenseMainloop, BandScheduler<Product, Rows>,
                        HopperEpilogue<Product>>;

template <class Product, size_t Index = 0>
KernelAddress<HopperParams<Product>> hopper_kernel(int rows) {
  constexpr int Rows = hopper_tile_rows[Index];
  if constexpr (has_hopper_tile(Product::operands, Rows)) {
    if (rows == Rows) return gemm_kernel<HopperGemm<Product, Rows>>;
  }
  if constexpr (Index + 1 < std::size(hopper_tile_rows)) return hopper_kernel<Product, Index + 1>(rows);
  return {};
}

}  // namespace qc::kernels::dense
