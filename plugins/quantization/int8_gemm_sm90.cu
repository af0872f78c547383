// y = x * transpose(w) in int8 on Hopper. Blocks stay resident and take tiles of up to 128 tokens by 256
// rows.
//
//   x: global -TMA-> ring (operand A) -+
//   w: global -TMA-> ring (operand B) -+-> wgmma -> i32 sums -> epilogue -> y
//   scales, zeros, bias: global -three warps-> their own ring ----^
//
// Two warpgroups multiply 64 tokens each, and the third loads, running into the next tile during the
// epilogue. Tokens are operand A, so that a lane's sums are neighbours in y. With fewer than 64 of them wgmma
// also reads the bytes that follow, whose sums are dropped. Needs K > 0, and rows aligned to 16 bytes.
#include <quixicore/sdk/cuda/int8_mma.cuh>
#include <quixicore/sdk/cuda/multicast.cuh>

#include "int8_epilogue.cuh"

namespace qc::quantization {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int loading_warp = 8;
constexpr int factor_threads = HopperTiling::threads - 32 * (loading_warp + 1);
static_assert(HopperTiling::barrier_bytes == Ring::barrier_bytes_per_stage);

template <int Rows>
struct HopperBlock {
  const Int8Product& product;
  const HopperTiling& tiling;
  uint8_t* shared;
  Ring factors;
  Ring operands;
  int rank;

  QC_DEVICE HopperBlock(const Int8Product& launched, const HopperTiling& tiles, uint8_t* memory)
      : product(launched),
        tiling(tiles),
        shared(memory),
        factors(shared_address(memory) + tiles.barriers_offset(), HopperTiling::factor_stages),
        operands(shared_address(memory) + tiles.barriers_offset() +
                     HopperTiling::factor_stages * HopperTiling::barrier_bytes,
                 tiles.stages),
        rank(blockIdx.x % tiles.cluster_blocks()) {}

  QC_DEVICE uint32_t token_stage() const {
    return shared_address(shared) + operands.stage() * tiling.stage_bytes();
  }
  QC_DEVICE uint32_t weight_stage() const { return token_stage() + tiling.tokens * stage_cols; }
  QC_DEVICE TileFactors& factor_stage() const {
    return reinterpret_cast<TileFactors*>(shared + tiling.factors_offset())[factors.stage()];
  }

  // Both blocks of a pair take every step, even when one's tile lies outside y, since the other needs its
  // loads.
  template <class Visit>
  QC_DEVICE void for_each_tile(Visit visit) const {
    const uint32_t down = tiling.down(product);
    const uint32_t across = tiling.across(product);
    const uint32_t clusters = gridDim.x / tiling.cluster_blocks();
    QC_ROLLED
    for (uint32_t index = blockIdx.x / tiling.cluster_blocks(); index < down * across; index += clusters) {
      const uint32_t band_top = index / across / tiling.band * tiling.band;
      const uint32_t height = smaller<uint32_t>(tiling.band, down - band_top);
      const uint32_t in_band = index - band_top * across;
      const int token_tile = (band_top + in_band % height) * tiling.token_blocks + rank % tiling.token_blocks;
      const int row_tile = in_band / height * tiling.row_blocks + rank / tiling.token_blocks;
      visit(Corner{token_tile * tiling.tokens, row_tile * Rows});
    }
  }

  // One box, or this block's part of the lines that `sharers` blocks have in common.
  QC_DEVICE void load(uint32_t to, const TensorMap& map, int column, int first, int box, int sharers) const {
    if (sharers == 1) return copy_box(to, map, column, first, operands.full());
    copy_box_to_cluster(to + rank * box * stage_cols, map, column, first + rank * box, operands.full(),
                        sharers);
  }

  // By one thread.
  QC_DEVICE void produce_operands(const TensorMap& x, const TensorMap& w) {
    prefetch_map(x);
    prefetch_map(w);
    const int token_box = tiling.token_box();
    const int row_box = tiling.row_box();
    wait_for_previous_kernel();
    for_each_tile([&](Corner tile) {
      QC_ROLLED
      for (int column = 0; column < product.cols; column += stage_cols) {
        operands.wait_empty();
        operands.full().arrive_expecting(tiling.stage_bytes());
        load(weight_stage(), w, column, tile.row, row_box, tiling.token_blocks);
        load(token_stage(), x, column, tile.token, token_box, tiling.row_blocks);
        operands.advance();
      }
    });
  }

  QC_DEVICE void produce_factors(int thread) {
    wait_for_previous_kernel();
    for_each_tile([&](Corner tile) {
      factors.wait_empty();
      load_factors(product, tile, tiling.tokens, Rows, thread, factor_threads, factor_stage());
      factors.full().arrive();
      __syncwarp();
      factors.advance();
    });
  }

  QC_DEVICE void consume(int warp) {
    wait_for_previous_kernel();
    uint8_t* staging = shared + tiling.staging_offset() + warp * staging_bytes_per_warp;
    for_each_tile([&](Corner tile) {
      int32_t sums[Rows / 2];
      multiply(warp / 4, sums);
      factors.wait_full();
      store_sums(product, factor_stage(), tile, {16 * warp, 0}, sums, staging);
      factors.release();
      factors.advance();
    });
    if (tiling.cluster_blocks() > 1) {
      cluster_arrive();
      cluster_wait();
    }
  }

  QC_DEVICE void multiply(int warpgroup, int32_t (&sums)[Rows / 2]) {
    int column = 0;
    int last_stage = 0;
    QC_ROLLED
    do {
      operands.wait_full();
      const uint64_t x = swizzled_operand(token_stage() + warpgroup * 64 * stage_cols);
      const uint64_t w = swizzled_operand(weight_stage());
      wgmma_fence();
      QC_UNROLL
      for (int offset = 0; offset < stage_cols; offset += 32)
        wgmma_int8(sums, x + offset / 16, w + offset / 16, offset > 0 || column > 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (column > 0) release_in_cluster(operands, last_stage, tiling.cluster_blocks());
      last_stage = operands.stage();
      operands.advance();
      column += stage_cols;
    } while (column < product.cols);
    wgmma_wait<0>();
    release_in_cluster(operands, last_stage, tiling.cluster_blocks());
    pin_sums(sums);
  }
};
#endif

template <int Rows>
__global__ void __launch_bounds__(HopperTiling::threads, 1)
    int8_gemm_sm90(const __grid_constant__ Int8Product product, const __grid_constant__ HopperTiling tiling,
                   const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr bool trades_registers = Rows == 256;
  let_next_kernel_start();
  HopperBlock<Rows> block(product, tiling, dynamic_shared());
  const int warp = warp_index();
  if (warp == 0) block.operands.init(1, tiling.consumer_warps() * tiling.cluster_blocks());
  if (warp == 1) block.factors.init(factor_threads, tiling.consumer_warps());
  __syncthreads();
  if (tiling.cluster_blocks() > 1) {
    cluster_arrive();
    cluster_wait();
  }
  if (warp >= loading_warp) {
    if constexpr (trades_registers) shrink_registers<40>();
    if (warp > loading_warp) {
      block.produce_factors(threadIdx.x - 32 * (loading_warp + 1));
    } else if (elect_one()) {
      block.produce_operands(x, w);
    }
  } else {
    if constexpr (trades_registers) grow_registers<232>();
    if (warp < tiling.consumer_warps()) block.consume(warp);
  }
#endif
}

}  // namespace

const void* hopper_int8_kernel(int rows) {
  if (rows >= 128)
    return reinterpret_cast<const void*>(rows == 256 ? int8_gemm_sm90<256> : int8_gemm_sm90<128>);
  return reinterpret_cast<const void*>(rows == 64 ? int8_gemm_sm90<64> : int8_gemm_sm90<32>);
}

}  // namespace qc::quantization
