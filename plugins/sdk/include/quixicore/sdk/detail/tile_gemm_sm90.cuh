// y = x * transpose(W) on Hopper, for any number of tokens.
//
//   W: global -bulk copy-> ring -decode-> registers (operand A) -+
//   x: global -TMA-------> ring ---------------------(operand B)-+-> wgmma -> f32 sums -> shared -> y
//
// One producer warp feeds each ring. Consumer warpgroups decode the next steps while the tensor cores work
// on the last. Warpgroups, and the blocks of a cluster, may share K; their sums meet in a fixed order.
//
// With the largest tiles, a block stays for several and loads the next during the epilogue, and the two
// blocks of a cluster load x for each other. That saves power, which is what limits them.
#pragma once

#include <quixicore/sdk/cuda/wgmma_sm90.cuh>
#include <quixicore/sdk/detail/slab_decoder.cuh>
#include <quixicore/sdk/detail/tile_sums_sm90.cuh>

namespace qc::sdk::detail {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <class F, class T, int Tokens, int WarpTiles>
struct HopperWorker : HopperSums<Layout<F>, Tokens, WarpTiles> {
  using L = Layout<F>;
  using Base = HopperSums<L, Tokens, WarpTiles>;
  using Base::Base, Base::is_large, Base::stage_boxes, Base::box_bytes, Base::problem, Base::config,
      Base::shared, Base::weights, Base::tokens, Base::rank, Base::first_unit, Base::end_unit, Base::tile,
      Base::first_panel, Base::weight_stage, Base::token_stage, Base::release_tokens;
  using typename Base::Sums;
  static constexpr int stage_steps = 4 * stage_boxes;
  // A batch is one box. With more than two batches between branches, ptxas mixes their decoding and then
  // serialises every wgmma (C7513).
  static constexpr int batch_steps = 4;
  using Operands = uint32_t[2][batch_steps][WarpTiles][4];

  QC_DEVICE void consume(int warp) {
    const int unit_group = warp / 4 / config.row_groups;
    const int first_tile = warp % (4 * config.row_groups) * WarpTiles;
    const int row_quads = config.panels() * quads_per_panel;
    const int quad = threadIdx.x % row_quads;
    const TokenTurns turns{static_cast<int>(threadIdx.x) / row_quads * config.splits + rank,
                           8 / WarpTiles * config.unit_groups * config.splits};
    fill_decoder_table<F, DecoderOf<F, T>>(shared + config.decoders_offset, 32 * config.consumer_warps());
    do {
      QuadWriter writer(problem, tile, first_panel * quads_per_panel + quad);
      if (first_tile / (4 * WarpTiles) < this->busy_row_groups()) {
        Sums sums;
        multiply(unit_group, first_tile, sums);
        this->borrow_stages();
        this->share_sums(unit_group, first_tile, sums);
      } else if constexpr (is_large) {
        stand_by();
        this->borrow_stages();
      }
      wait_for_previous_kernel();
      this->store_sums(writer, quad, turns);
      if (this->is_last_tile()) break;
      this->return_stages();
    } while (this->next_tile());
    if (this->sharers() == 1) return;
    // No block may leave while another still releases its stages.
    cluster_arrive_relaxed();
    cluster_wait();
  }

  // A large block's rings count all its warps, since the next tile may need them.
  QC_DEVICE void stand_by() {
    QC_ROLLED
    for (int unit = first_unit; unit < end_unit; unit += config.unit_groups) {
      weights.wait_full();
      weights.release();
      weights.advance();
      QC_ROLLED
      for (int column = 0; column < L::unit_length; column += 64 * stage_boxes) {
        tokens.wait_full();
        release_tokens(tokens.stage());
        tokens.advance();
      }
    }
  }

  // Every warpgroup has a unit in the first stage. One that has none in the last stage just leaves, since
  // nothing is waiting to refill it. Rows past the block's panels multiply stale bytes and are dropped.
  QC_DEVICE void multiply(int unit_group, int first_tile, Sums& sums) {
    const int weights_offset =
        (first_tile / 2 * config.unit_groups + unit_group) * L::unit_bytes + first_tile % 2 * L::tile_bytes;
    const int tokens_offset = unit_group * stage_boxes * box_bytes;
    const Place corner =
        problem.corner(tile.expert(), first_panel + first_tile / 2).moved(first_tile % 2 * tile_rows, 0);
    const auto decoder = [&](int i) {
      return SlabDecoder<F, T>(
          decoder_memory<F>(shared + config.decoders_offset, threadIdx.x / 32 * WarpTiles + i));
    };
    SlabDecoder<F, T> tiles[2] = {decoder(0), decoder(1)};
    Operands a;
    int unit = first_unit + unit_group;
    int last_stage = -1;

    start_decoding<F, WarpTiles>(problem, tiles, corner, {first_unit, end_unit});
    do {
      weights.wait_full();
      QC_UNROLL
      for (int slab = 0; slab < L::slabs_per_unit; ++slab) {
        QC_UNROLL
        for (int i = 0; i < WarpTiles; ++i) {
          load_slab<F>(tiles[i], weight_stage() + weights_offset + i * L::tile_bytes, slab,
                       corner.moved(i * tile_rows, unit * L::unit_length));
        }
        multiply_slab(tiles, tokens_offset, slab > 0, last_stage, a, sums);
      }
      weights.release();
      weights.advance();
      unit += config.unit_groups;
    } while (unit < end_unit);
    wgmma_wait<0>();
    release_tokens(last_stage);
    QC_UNROLL
    for (int i = 0; i < WarpTiles; ++i) pin_sums(sums[i]);
  }

  // last_stage is the stage of activations that the batch in flight reads, or -1 before the first batch.
  QC_DEVICE void multiply_slab(const SlabDecoder<F, T> (&tiles)[2], int tokens_offset, bool later_slab,
                               int& last_stage, Operands& a, Sums& sums) {
    QC_UNROLL
    for (int first = 0; first < steps_per_slab; first += batch_steps) {
      auto& batch = a[first / batch_steps];
      QC_UNROLL
      for (int step = 0; step < batch_steps; ++step) {
        QC_UNROLL
        for (int i = 0; i < WarpTiles; ++i) tiles[i].decode(first + step, batch[step][i]);
      }
      const bool started = later_slab || first > 0 || last_stage >= 0;
      if (first % stage_steps == 0) tokens.wait_full();
      const uint64_t x = swizzled_operand(token_stage() + tokens_offset) +
                         first % stage_steps / batch_steps * box_bytes / 16;
      wgmma_fence();
      QC_UNROLL
      for (int step = 0; step < batch_steps; ++step) {
        QC_UNROLL
        for (int i = 0; i < WarpTiles; ++i)
          wgmma(T{}, sums[i], batch[step][i], x + step * 2, started || step > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (first % stage_steps == 0 && started) release_tokens(last_stage);
      if ((first + batch_steps) % stage_steps == 0) {
        last_stage = tokens.stage();
        tokens.advance();
      }
    }
  }
};
#endif

template <class F, class T, int Tokens, int WarpTiles, int Threads>
__global__ void __launch_bounds__(Threads, 1)
    tile_gemm_sm90(const __grid_constant__ Problem problem, const __grid_constant__ HopperConfig config,
                   const __grid_constant__ TensorMap x) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using Worker = HopperWorker<F, T, Tokens, WarpTiles>;
  let_next_kernel_start();
  if (problem.block_expert != nullptr) wait_for_previous_kernel();
  Worker worker(problem, config, dynamic_shared());
  if (!worker.first_tile()) {
    // A block with no work stays too. If it left, the next launch would put two blocks on its SM.
    wait_for_previous_kernel();
    return;
  }
  const int warp = warp_index();
  const int consumers = config.consumer_warps();
  if (warp == 0) worker.weights.init(1, worker.releasing_warps());
  if (warp == 1) worker.tokens.init(1, worker.releasing_warps() * worker.sharers());
  if (worker.sharers() == 1) {
    __syncthreads();
  } else {
    cluster_arrive();
    cluster_wait();
  }
  if (warp >= consumers) {
    if constexpr (Worker::is_large) shrink_registers<40>();
    if (warp == consumers) worker.produce_weights();
    if (warp == consumers + 1) worker.produce_tokens(x);
  } else {
    if constexpr (Worker::is_large) grow_registers<232>();
    worker.consume(warp);
  }
#endif
}

}  // namespace qc::sdk::detail
