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
template <class F, class T, int Tokens, int WarpTiles, int Batch>
struct HopperBlock {
  using L = Layout<F>;
  static constexpr int stage_boxes = HopperShape{Tokens, WarpTiles, Batch, 0}.stage_boxes();
  static constexpr int box_bytes = HopperShape{Tokens, WarpTiles, Batch, 0}.box_bytes();
  static constexpr int stage_steps = 4 * stage_boxes;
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
    const uint32_t token_tiles = problem.token_tiles(Tokens);
    const uint32_t cluster = blockIdx.x / config.splits;
    tile = problem.token_tile(Tokens, cluster % token_tiles);
    const Share share = problem.panel_share(config.teams, cluster / token_tiles);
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
        tokens.full().arrive_expecting(groups * stage_boxes * box_bytes);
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
    Sums sums;
    multiply(unit_group, first_tile, sums);
    share_sums(unit_group, first_tile, sums);
    store_sums();
  }

  // Every warpgroup has a unit in the first stage. One that has none in the last stage just leaves, since
  // nothing is waiting to refill it. Rows past the block's panels multiply stale bytes and are dropped.
  QC_DEVICE void multiply(int unit_group, int first_tile, Sums& sums) {
    const int weights_offset =
        (first_tile / 2 * config.unit_groups + unit_group) * L::unit_bytes + first_tile % 2 * L::tile_bytes;
    const int tokens_offset = unit_group * stage_boxes * box_bytes;
    const Place corner =
        problem.corner(tile.expert, first_panel + first_tile / 2).moved(first_tile % 2 * tile_rows, 0);
    uint32_t a[2][Batch][WarpTiles][4];
    int unit = first_unit + unit_group;
    int slab = 0;
    int last_stage = -1;
    do {
      if (slab == 0) weights.wait_full();
      SlabDecoder<F, T> tiles[WarpTiles];
      QC_UNROLL
      for (int i = 0; i < WarpTiles; ++i) {
        tiles[i].load(weight_stage() + weights_offset + i * L::tile_bytes, slab,
                      corner.moved(i * tile_rows, unit * L::unit_length));
      }
      QC_UNROLL
      for (int first = 0; first < steps_per_slab; first += Batch) {
        auto& batch = a[first / Batch % 2];
        QC_UNROLL
        for (int step = 0; step < Batch; ++step) {
          QC_UNROLL
          for (int i = 0; i < WarpTiles; ++i) tiles[i].decode(first + step, batch[step][i]);
        }
        // Only a stage's first batch has to wait. But with more than two batches in straight-line code,
        // ptxas mixes their decoding and then serialises every wgmma (C7513).
        if (first % stage_steps == 0 || Batch < 4) tokens.wait_full();
        const uint64_t x = swizzled_operand(token_stage() + tokens_offset);
        wgmma_fence();
        QC_UNROLL
        for (int step = 0; step < Batch; ++step) {
          const int offset = (first + step) % stage_steps / 4 * box_bytes + (first + step) % 4 * 32;
          QC_UNROLL
          for (int i = 0; i < WarpTiles; ++i) {
            wgmma(T{}, sums[i], batch[step][i], x + offset / 16, first + step > 0 || last_stage >= 0);
          }
        }
        wgmma_commit();
        wgmma_wait<1>();
        // The batch before this one has finished, and with it the last stage.
        if (first % stage_steps == 0 && (first > 0 || last_stage >= 0)) tokens.release(last_stage);
        if ((first + Batch) % stage_steps == 0) {
          last_stage = tokens.stage();
          tokens.advance();
        }
      }
      if (++slab == L::slabs_per_unit) {
        slab = 0;
        unit += config.unit_groups;
        weights.release();
        weights.advance();
      }
    } while (unit < end_unit);
    wgmma_wait<0>();
    tokens.release(last_stage);
    QC_UNROLL
    for (int i = 0; i < WarpTiles; ++i) pin_sums(sums[i]);
  }

  // Leaves shared memory holding [unit group][token][row].
  QC_DEVICE void share_sums(int unit_group, int first_tile, const Sums& sums) const {
    const int lane = lane_index();
    const int stride = sums_stride(config.panels());
    float* own = reinterpret_cast<float*>(shared) + (unit_group * Tokens + lane % 4 * 2) * stride +
                 first_tile * tile_rows + lane / 4;
    sync_threads<1>(32 * config.consumer_warps());
    QC_UNROLL
    for (int e = 0; e < Tokens / 2; ++e) {
      QC_UNROLL
      for (int i = 0; i < WarpTiles; ++i)
        own[(e / 4 * 8 + e % 2) * stride + i * tile_rows + e % 4 / 2 * 8] = sums[i][e];
    }
    if (config.splits > 1) {
      cluster_arrive();
      cluster_wait();
    } else {
      sync_threads<1>(32 * config.consumer_warps());
    }
  }

  // The blocks of a cluster take turns at the tokens.
  QC_DEVICE void store_sums() const {
    const int row_quads = config.panels() * quads_per_panel;
    const int quad = threadIdx.x % row_quads;
    const int stride = sums_stride(config.panels()) / 4;
    const float4* own = reinterpret_cast<const float4*>(shared) + quad;
    const TokenTurns turns{static_cast<int>(threadIdx.x) / row_quads * config.splits + rank,
                           32 * config.consumer_warps() / row_quads * config.splits};
    const auto add_sums = [&](int token, int quads) {
      const float4* first = own + token * stride + quads;
      if (config.splits == 1 && config.unit_groups == 1) return *first;
      float4 total{};
      QC_ROLLED
      for (int group = 0; group < config.unit_groups; ++group, first += Tokens * stride) {
        if (config.splits == 1) total = total + *first;
        QC_ROLLED
        for (int odd = 1; odd < config.splits; odd += 2) {
          const float4 part = load_from_block(odd - 1, shared_address(first));
          total = total + part + load_from_block(odd, shared_address(first));
        }
      }
      return total;
    };
    if (quad < panels * quads_per_panel)
      QuadWriter(problem, tile, first_panel * quads_per_panel + quad).write(turns, add_sums);
    // No block may leave while another reads its sums.
    if (config.splits > 1) {
      cluster_arrive_relaxed();
      cluster_wait();
    }
  }
};
#endif

template <class F, class T, int Tokens, int WarpTiles, int Batch, int Threads>
__global__ void __launch_bounds__(Threads, 1)
    tile_gemm_sm90(const __grid_constant__ Problem problem, const __grid_constant__ HopperConfig config,
                   const __grid_constant__ TensorMap x) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) uint8_t hopper_shared[];
  constexpr bool trades_registers = HopperShape{Tokens, WarpTiles, Batch, Threads}.trades_registers();
  let_next_kernel_start();
  if (problem.block_expert != nullptr) wait_for_previous_kernel();
  HopperBlock<F, T, Tokens, WarpTiles, Batch> block(problem, config, hopper_shared);
  if (block.tile.count == 0 || block.panels == 0) {
    // A block with no work stays too. If it left, the next launch would put two blocks on its SM.
    wait_for_previous_kernel();
    return;
  }
  const int warp = warp_index();
  const int consumers = config.consumer_warps();
  if (warp == 0) block.weights.init(1, consumers);
  if (warp == 1) block.tokens.init(1, consumers);
  __syncthreads();
  if (warp >= consumers) {
    if constexpr (trades_registers) shrink_registers<40>();
    if (warp == consumers) block.produce_weights();
    if (warp == consumers + 1 && elect_one()) block.produce_tokens(x);
  } else {
    if constexpr (trades_registers) grow_registers<232>();
    wait_for_previous_kernel();
    block.consume(warp);
  }
#endif
}

}  // namespace qc::sdk::detail
