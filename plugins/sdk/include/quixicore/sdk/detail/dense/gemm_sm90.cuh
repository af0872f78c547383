// A dense product on Hopper. Blocks stay resident and take tiles of up to 128 tokens by 256
// rows.
//
//   x: global -TMA-> ring (operand A) -+
//   w: global -TMA-> ring (operand B) -+-> wgmma -> sums -> epilogue -> y
//   factors of the tile: global -three warps-> their own ring ----^
//
// Two warpgroups multiply 64 tokens each, and the third loads, running into the next tile during the
// epilogue. Tokens are operand A, so that a lane's sums are neighbours in y. With fewer than 64 of them wgmma
// also reads the bytes that follow, whose sums are dropped. Needs K > 0, and rows aligned to 16 bytes.
#pragma once

#include <quixicore/sdk/cuda/multicast.cuh>
#include <quixicore/sdk/detail/dense/steps_sm90.cuh>

namespace qc::sdk::dense {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr int loading_warp = 8;
inline constexpr int factor_threads = HopperTiling::threads - 32 * (loading_warp + 1);
static_assert(HopperTiling::barrier_bytes == Ring::barrier_bytes_per_stage);

template <class Product, int Rows>
struct HopperBlock {
  using Factors = typename Product::Factors;
  using Sums = SumOf<Product>[Rows / 2];
  static_assert(sizeof(Factors) <= factor_bytes);
  static constexpr int stage_depth = stage_cols / operand_bytes<Product>;

  const Product& product;
  const HopperTiling& tiling;
  uint8_t* shared;
  Ring factors;
  Ring operands;
  int rank;

  QC_DEVICE HopperBlock(const Product& launched, const HopperTiling& tiles, uint8_t* memory)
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
  QC_DEVICE Factors& factor_stage() const {
    return reinterpret_cast<Factors*>(shared + tiling.factors_offset())[factors.stage()];
  }

  // Both blocks of a pair take every step, even when one's tile lies outside y, since the other needs its
  // loads.
  template <class Visit>
  QC_DEVICE void for_each_tile(Visit visit) const {
    const uint32_t down = tiling.down({product.tokens, product.rows});
    const uint32_t across = tiling.across({product.tokens, product.rows});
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

  // A transposed operand is never shared.
  QC_DEVICE void load_operand(uint32_t to, const TensorMap& map, bool transposed, int column, int first,
                              int box, int sharers) const {
    if (!transposed) return load(to, map, column, first, box, sharers);
    QC_ROLLED
    for (int line = 0; line < box; line += square_lines)
      copy_box(to + line * stage_cols, map, first + line, column, operands.full());
  }

  // By one thread.
  QC_DEVICE void produce_operands(const OperandMaps<Product>& maps) {
    prefetch_map(maps.x[0]);
    prefetch_map(maps.w[0]);
    const int token_box = tiling.token_box();
    const int row_box = tiling.row_box();
    wait_for_previous_kernel();
    for_each_tile([&](Corner tile) {
      QC_ROLLED
      for (int term = 0; term < terms_of(product); ++term) {
        QC_ROLLED
        for (int column = 0; column < product.cols; column += stage_depth) {
          operands.wait_empty();
          operands.full().arrive_expecting(tiling.stage_bytes());
          load_operand(weight_stage(), maps.w[term], is_transposed(product.w), column, tile.row, row_box,
                       tiling.token_blocks);
          load_operand(token_stage(), maps.x[term], is_transposed(product.x), column, tile.token, token_box,
                       tiling.row_blocks);
          operands.advance();
        }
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
      Sums sums;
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

  QC_DEVICE void multiply(int warpgroup, Sums& sums) {
    if constexpr (Product::operands == Operands::int8) {
      add_term<Int8Step>(warpgroup, false, sums);
    } else if constexpr (Product::operands == Operands::e4m3) {
      multiply_e4m3(warpgroup, sums);
    } else {
      QC_ROLLED
      for (int term = 0; term < product.terms; ++term)
        product.dtype == QC_F16 ? add_halves<F16>(warpgroup, term, sums)
                                : add_halves<BF16>(warpgroup, term, sums);
    }
  }

  // Only a product whose w alone is transposed may subtract.
  template <class T>
  QC_DEVICE void add_halves(int warpgroup, int term, Sums& sums) {
    if (term > 0 && product.subtracts) return add_term<HalfStep<T, false, true, -1>>(warpgroup, true, sums);
    if (product.x.transposed) {
      if (product.w.transposed) return add_term<HalfStep<T, true, true>>(warpgroup, term > 0, sums);
      return add_term<HalfStep<T, true, false>>(warpgroup, term > 0, sums);
    }
    if (product.w.transposed) return add_term<HalfStep<T, false, true>>(warpgroup, term > 0, sums);
    add_term<HalfStep<T, false, false>>(warpgroup, term > 0, sums);
  }

  template <class Step>
  QC_DEVICE void start_stage(int warpgroup, bool keep, Sums& sums) const {
    operands.wait_full();
    const StagedOperand<Step::x_is_transposed> x(token_stage() + warpgroup * 64 * stage_cols);
    const StagedOperand<Step::w_is_transposed> w(weight_stage());
    wgmma_fence();
    QC_UNROLL
    for (int step = 0; step < stage_cols / 32; ++step) Step::run(sums, x[step], w[step], step > 0 || keep);
    wgmma_commit();
  }

  template <class Step>
  QC_DEVICE void add_term(int warpgroup, bool keep, Sums& sums) {
    int column = 0;
    int last_stage = 0;
    QC_ROLLED
    do {
      start_stage<Step>(warpgroup, keep || column > 0, sums);
      wgmma_wait<1>();
      if (column > 0) release_in_cluster(operands, last_stage, tiling.cluster_blocks());
      last_stage = operands.stage();
      operands.advance();
      column += stage_depth;
    } while (column < product.cols);
    wgmma_wait<0>();
    release_in_cluster(operands, last_stage, tiling.cluster_blocks());
    pin_sums(sums);
  }

  // The fp8 instruction keeps about 14 bits of its sums, so those of each stage are added in f32.
  QC_DEVICE void multiply_e4m3(int warpgroup, Sums& sums) {
    QC_UNROLL
    for (float& sum : sums) sum = 0;
    Sums of_stage;
    QC_ROLLED
    for (int column = 0; column < product.cols; column += stage_depth) {
      start_stage<E4m3Step>(warpgroup, false, of_stage);
      wgmma_wait<0>();
      release_in_cluster(operands, operands.stage(), tiling.cluster_blocks());
      operands.advance();
      pin_sums(of_stage);
      QC_UNROLL
      for (int e = 0; e < Rows / 2; ++e) sums[e] += of_stage[e];
    }
  }
};
#endif

template <class Product, int Rows>
__global__ void __launch_bounds__(HopperTiling::threads, 1)
    gemm_sm90(const __grid_constant__ Product product, const __grid_constant__ HopperTiling tiling,
              const __grid_constant__ OperandMaps<Product> maps) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr bool trades_registers = Rows > 128;
  let_next_kernel_start();
  HopperBlock<Product, Rows> block(product, tiling, dynamic_shared());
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
      block.produce_operands(maps);
    }
  } else {
    if constexpr (trades_registers) grow_registers<232>();
    if (warp < tiling.consumer_warps()) block.consume(warp);
  }
#endif
}

template <class Product, size_t Index = 0>
const void* hopper_kernel(int rows) {
  constexpr int Rows = hopper_tile_rows[Index];
  if constexpr (has_hopper_tile(Product::operands, Rows)) {
    if (rows == Rows) return reinterpret_cast<const void*>(gemm_sm90<Product, Rows>);
  }
  if constexpr (Index + 1 < std::size(hopper_tile_rows)) return hopper_kernel<Product, Index + 1>(rows);
  return nullptr;
}

}  // namespace qc::sdk::dense
