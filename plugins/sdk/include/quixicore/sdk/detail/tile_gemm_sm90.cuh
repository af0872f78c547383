// y = x * transpose(W) on Hopper, for any number of tokens.
//
//   W: global -bulk copy-> ring -decode-> registers (operand A) -+
//   x: global -TMA-------> ring ---------------------(operand B)-+-> wgmma -> f32 sums -> shared -> y
//
// One producer warp feeds each ring. Consumer warpgroups decode the next steps while the tensor cores work
// on the last. Warpgroups, and the blocks of a cluster, may share K; their sums meet in a fixed order.
#pragma once

#include <quixicore/sdk/cuda/cluster.cuh>
#include <quixicore/sdk/cuda/wgmma_sm90.cuh>
#include <quixicore/sdk/detail/configs.hpp>
#include <quixicore/sdk/detail/epilogue.cuh>
#include <quixicore/sdk/detail/slab_decoder.cuh>

namespace qc::sdk::detail {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <class F, class T, int Tokens, int WarpTiles>
struct HopperBlock {
  using L = Layout<F>;
  static constexpr int stage_boxes = HopperShape{Tokens, WarpTiles, 0}.stage_boxes();
  static constexpr int box_bytes = HopperShape{Tokens, WarpTiles, 0}.box_bytes();
  static constexpr int stage_steps = 4 * stage_boxes;
  // A batch is one box. With more than two batches between branches, ptxas mixes their decoding and then
  // serialises every wgmma (C7513).
  static constexpr int batch_steps = 4;
  using Operands = uint32_t[2][batch_steps][WarpTiles][4];
  using Sums = float[WarpTiles][Tokens / 2];

  const Problem& problem;
  const HopperConfig& config;
  uint8_t* shared;
  Ring weights;
  Ring tokens;
  TokenTile tile;
  int rank, first_panel, panels, first_unit, end_unit;

  QC_DEVICE HopperBlock(const Problem& launched, const HopperConfig& launch, uint8_t* memory)
      : problem(launched),
        config(launch),
        shared(memory),
        weights(shared_address(memory) + launch.barriers_offset, launch.weight_stages),
        tokens(shared_address(memory) + launch.barriers_offset + HopperConfig::barrier_bytes / 2,
               launch.token_stages),
        rank(blockIdx.x % launch.splits) {
    // Token tiles vary fastest, so that blocks which share weights run together.
    const uint32_t token_tiles = problem.token_tiles(config.tile_tokens);
    const uint32_t cluster = blockIdx.x / config.splits;
    tile = problem.token_tile(config.tile_tokens, cluster % token_tiles);
    tile.count = uniform(tile.count);
    const Share share = config.team_panels(problem.panels, problem.panel_granule(), cluster / token_tiles);
    first_panel = share.begin;
    panels = share.end - share.begin;
    const Share units = share_of(problem.units, config.splits, rank);
    first_unit = units.begin;
    end_unit = units.end;
  }

  QC_DEVICE uint8_t* weight_stage() const {
    return shared + config.weights_offset + weights.stage() * config.weight_stage_bytes;
  }
  QC_DEVICE uint32_t token_stage() const {
    return shared_address(shared) + tokens.stage() * config.token_stage_bytes;
  }

  // By a warp, whose lane i follows panel i.
  QC_DEVICE void produce_weights() {
    const int lane = lane_index();
    const uint8_t* from =
        problem.panel_data(tile.expert, first_panel + smaller(lane, panels - 1), L::unit_bytes) +
        int64_t{first_unit} * L::unit_bytes;
    const int panel_bytes = config.unit_groups * L::unit_bytes;
    const uint64_t policy = cache_policy(problem.block_tokens <= Tokens ? Reuse::none : Reuse::likely);
    if (!problem.constant_weights) wait_for_previous_kernel();
    QC_ROLLED
    for (int unit = first_unit; unit < end_unit; unit += config.unit_groups, from += panel_bytes) {
      const int bytes = smaller(config.unit_groups, end_unit - unit) * L::unit_bytes;
      weights.wait_empty();
      if (lane == 0) weights.full().arrive_expecting(panels * bytes);
      __syncwarp();
      if (lane < panels)
        copy_bulk(shared_address(weight_stage()) + lane * panel_bytes, from, bytes, weights.full(), policy);
      __syncwarp();
      weights.advance();
    }
  }

  // By one thread.
  QC_DEVICE void produce_tokens(const TensorMap& x) {
    prefetch_map(x);
    wait_for_previous_kernel();
    QC_ROLLED
    for (int unit = first_unit; unit < end_unit; unit += config.unit_groups) {
      const int groups = smaller(config.unit_groups, end_unit - unit);
      QC_ROLLED
      for (int column = 0; column < L::unit_length; column += 64 * stage_boxes) {
        tokens.wait_empty();
        tokens.full().arrive_expecting(groups * stage_boxes * config.tile_tokens * box_row_bytes);
        QC_ROLLED
        for (int group = 0; group < groups; ++group) {
          QC_UNROLL
          for (int box = 0; box < stage_boxes; ++box) {
            copy_box(token_stage() + (group * stage_boxes + box) * box_bytes, x,
                     (unit + group) * L::unit_length + column + 64 * box, tile.first, tokens.full());
          }
        }
        tokens.advance();
      }
    }
  }

  QC_DEVICE void consume(int warp) {
    const int unit_group = warp / 4 / config.row_groups;
    const int first_tile = warp % (4 * config.row_groups) * WarpTiles;
    const int row_quads = config.panels() * quads_per_panel;
    const int quad = threadIdx.x % row_quads;
    const TokenTurns turns{static_cast<int>(threadIdx.x) / row_quads * config.splits + rank,
                           8 / WarpTiles * config.unit_groups * config.splits};
    fill_decoder_table<F, T>(shared + config.decoders_offset, 32 * config.consumer_warps());
    QuadWriter writer(problem, tile, first_panel * quads_per_panel + quad);
    if (first_tile / (4 * WarpTiles) < busy_row_groups()) {
      Sums sums;
      multiply(unit_group, first_tile, sums);
      share_sums(unit_group, first_tile, sums);
    }
    wait_for_previous_kernel();
    store_sums(writer, quad, turns);
  }

  // Warpgroups that have no panel leave the tensor cores to the others.
  QC_DEVICE int busy_row_groups() const { return ceil_div(panels, 2 * WarpTiles); }
  QC_DEVICE int busy_warps() const { return 4 * busy_row_groups() * config.unit_groups; }

  // Every warpgroup has a unit in the first stage. One that has none in the last stage just leaves, since
  // nothing is waiting to refill it. Rows past the block's panels multiply stale bytes and are dropped.
  QC_DEVICE void multiply(int unit_group, int first_tile, Sums& sums) {
    const int weights_offset =
        (first_tile / 2 * config.unit_groups + unit_group) * L::unit_bytes + first_tile % 2 * L::tile_bytes;
    const int tokens_offset = unit_group * stage_boxes * box_bytes;
    const Place corner =
        problem.corner(tile.expert, first_panel + first_tile / 2).moved(first_tile % 2 * tile_rows, 0);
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
    tokens.release(last_stage);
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
      if (first % stage_steps == 0 && started) tokens.release(last_stage);
      if ((first + batch_steps) % stage_steps == 0) {
        last_stage = tokens.stage();
        tokens.advance();
      }
    }
  }

  // Leaves shared memory holding [unit group][token][row].
  QC_DEVICE void share_sums(int unit_group, int first_tile, const Sums& sums) const {
    const int lane = lane_index();
    const int stride = sums_stride(config.panels());
    float* own = reinterpret_cast<float*>(shared) + (unit_group * Tokens + lane % 4 * 2) * stride +
                 first_tile * tile_rows + lane / 4;
    sync_threads<1>(32 * busy_warps());
    QC_UNROLL
    for (int e = 0; e < Tokens / 2; ++e) {
      QC_UNROLL
      for (int i = 0; i < WarpTiles; ++i)
        own[(e / 4 * 8 + e % 2) * stride + i * tile_rows + e % 4 / 2 * 8] = sums[i][e];
    }
  }

  // Adds up the parts of this thread's sums, and leaves each total in its own block's first part. Several
  // tokens go at once, because a read from another block takes hundreds of cycles.
  QC_DEVICE void gather_sums(float4* own, TokenTurns turns) const {
    constexpr int at_once = Tokens * WarpTiles >= 128 ? 4 : 2;
    const int stride = sums_stride(config.panels()) / 4;
    QC_ROLLED
    for (int first = turns.first; first < tile.count; first += at_once * turns.step) {
      float4 totals[at_once] = {};
      QC_ROLLED
      for (int part = 0; part < config.splits * config.unit_groups; part += 2) {
        float4 parts[at_once][2] = {};
        QC_UNROLL
        for (int i = 0; i < 2 * at_once; ++i) {
          const int token = first + i / 2 * turns.step;
          const int group = (part + i % 2) >> (__ffs(config.splits) - 1);
          const float4* address = own + (group * Tokens + token) * stride;
          if (token >= tile.count) continue;
          parts[i / 2][i % 2] = config.splits == 1 ? *address
                                                   : load_from_block((part + i % 2) & (config.splits - 1),
                                                                     shared_address(address));
        }
        QC_UNROLL
        for (int i = 0; i < at_once; ++i) totals[i] = totals[i] + parts[i][0] + parts[i][1];
      }
      QC_UNROLL
      for (int i = 0; i < at_once; ++i) {
        if (first + i * turns.step < tile.count) own[(first + i * turns.step) * stride] = totals[i];
      }
    }
  }

  // The blocks of a cluster take turns at the tokens.
  QC_DEVICE void store_sums(QuadWriter& writer, int quad, TokenTurns turns) const {
    const int stride = sums_stride(config.panels()) / 4;
    float4* own = reinterpret_cast<float4*>(shared) + quad;
    const bool has_rows = quad < panels * quads_per_panel;
    if (config.splits > 1) {
      cluster_arrive();
      cluster_wait();
    } else {
      sync_threads<2>(32 * config.consumer_warps());
    }
    if (has_rows && config.splits * config.unit_groups > 1) gather_sums(own, turns);
    __syncwarp();
    // No block may leave while another reads its sums.
    if (config.splits > 1) cluster_arrive_relaxed();
    if (has_rows) writer.write<4>(turns, [&](int token, int quads) { return own[token * stride + quads]; });
    __syncwarp();
    if (config.splits > 1) cluster_wait();
  }
};
#endif

template <class F, class T, int Tokens, int WarpTiles, int Threads>
__global__ void __launch_bounds__(Threads, 1)
    tile_gemm_sm90(const __grid_constant__ Problem problem, const __grid_constant__ HopperConfig config,
                   const __grid_constant__ TensorMap x) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr bool trades_registers = HopperShape{Tokens, WarpTiles, Threads}.trades_registers();
  let_next_kernel_start();
  if (problem.block_expert != nullptr) wait_for_previous_kernel();
  HopperBlock<F, T, Tokens, WarpTiles> block(problem, config, dynamic_shared());
  if (block.tile.count == 0 || block.panels == 0) {
    // A block with no work stays too. If it left, the next launch would put two blocks on its SM.
    wait_for_previous_kernel();
    return;
  }
  const int warp = warp_index();
  const int consumers = config.consumer_warps();
  if (warp == 0) block.weights.init(1, block.busy_warps());
  if (warp == 1) block.tokens.init(1, block.busy_warps());
  __syncthreads();
  if (warp >= consumers) {
    if constexpr (trades_registers) shrink_registers<40>();
    if (warp == consumers) block.produce_weights();
    if (warp == consumers + 1 && elect_one()) block.produce_tokens(x);
  } else {
    if constexpr (trades_registers) grow_registers<232>();
    block.consume(warp);
  }
#endif
}

}  // namespace qc::sdk::detail
