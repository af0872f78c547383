// The Hopper kernel's schedule, and the warps that fill its rings. See tile_gemm_sm90.cuh.
#pragma once

#include <quixicore/sdk/cuda/multicast.cuh>
#include <quixicore/sdk/detail/configs.hpp>
#include <quixicore/sdk/detail/problem.hpp>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace qc::sdk::detail {

// A warp's view of its block. Every warp walks through the same tiles and stages by itself.
template <class L, int Tokens, int WarpTiles>
struct HopperBlock {
  static constexpr bool is_large = HopperShape{Tokens, WarpTiles, 0}.is_large();
  static constexpr int stage_boxes = HopperShape{Tokens, WarpTiles, 0}.stage_boxes();
  static constexpr int box_bytes = HopperShape{Tokens, WarpTiles, 0}.box_bytes();

  const Problem& problem;
  const HopperConfig& config;
  uint8_t* shared;
  Ring weights;
  Ring tokens;
  int rank, first_unit, end_unit;
  uint32_t to_sharer = 0;  // from this block's shared memory to that in which the lane releases stages of x

  // The current tile.
  uint32_t number;
  TokenTile tile;
  int first_panel, panels;

  QC_DEVICE HopperBlock(const Problem& launched, const HopperConfig& launch, uint8_t* memory)
      : problem(launched),
        config(launch),
        shared(memory),
        weights(shared_address(memory) + launch.barriers_offset, launch.weight_stages),
        tokens(shared_address(memory) + launch.barriers_offset + HopperConfig::barrier_bytes / 2,
               launch.token_stages),
        rank(blockIdx.x % launch.splits),
        number(blockIdx.x / launch.splits) {
    const Share units = share_of(problem.units, config.splits, rank);
    first_unit = units.begin;
    end_unit = units.end;
    if (sharers() > 1)
      to_sharer = address_in_block(shared_address(memory), lane_index() % 2) - shared_address(memory);
  }

  [[nodiscard]] QC_DEVICE int sharers() const { return is_large ? config.sharers : 1; }
  [[nodiscard]] QC_DEVICE bool is_last_tile() const {
    return !is_large || number + gridDim.x >= config.tiles;
  }

  // By a whole warp. They pass over tiles that have no work, and are false when none is left.
  QC_DEVICE bool first_tile() {
    for (;; number += gridDim.x) {
      const TilePlace place = config.locate(number, sharers());
      tile = problem.token_tile(config.tile_tokens, place.token_tile);
      tile.count = uniform(tile.count);
      const Share share = config.team_panels(problem.panels, problem.panel_granule(), place.team);
      first_panel = share.begin;
      panels = share.end - share.begin;
      if (tile.count > 0 && (is_large || panels > 0)) return true;
      if (is_last_tile()) return false;
    }
  }
  QC_DEVICE bool next_tile() {
    if (is_last_tile()) return false;
    number += gridDim.x;
    return first_tile();
  }

  // Warpgroups that have no panel leave the tensor cores to the others.
  QC_DEVICE int busy_row_groups() const { return ceil_div(panels, 2 * WarpTiles); }
  QC_DEVICE int busy_warps() const { return 4 * busy_row_groups() * config.unit_groups; }
  QC_DEVICE int releasing_warps() const { return is_large ? config.consumer_warps() : busy_warps(); }

  QC_DEVICE void release_tokens(int stage) const {
    if constexpr (!is_large) return tokens.release(stage);
    if constexpr (is_built_for_racecheck) return release_in_cluster(tokens, stage, sharers());
    __syncwarp();
    if (lane_index() < sharers()) arrive_in_cluster(tokens.empty(stage).address + to_sharer);
  }

  QC_DEVICE uint8_t* weight_stage() const {
    return shared + config.weights_offset + weights.stage() * config.weight_stage_bytes;
  }
  QC_DEVICE uint32_t token_stage() const {
    return shared_address(shared) + tokens.stage() * config.token_stage_bytes;
  }

  // Between tiles, the ring of activations runs empty to the end of a lap. Its last stages take the sums.
  [[nodiscard]] QC_DEVICE int empty_stages() const {
    const int left = config.token_stages - tokens.stage();
    return left >= config.sums_stages ? left : left + config.token_stages;
  }

  // Lane i follows panel i.
  QC_DEVICE void produce_weights() {
    const int lane = lane_index();
    const int panel_bytes = config.unit_groups * L::unit_bytes;
    const uint64_t policy = cache_policy(problem.block_tokens <= Tokens ? Reuse::none : Reuse::likely);
    do {
      const uint8_t* from =
          problem.panel_data(tile.expert(), first_panel + smaller(lane, panels - 1), L::unit_bytes) +
          int64_t{first_unit} * L::unit_bytes;
      if (!problem.constant_weights) wait_for_previous_kernel();
      QC_ROLLED
      for (int unit = first_unit; unit < end_unit; unit += config.unit_groups, from += panel_bytes) {
        const int bytes = smaller(config.unit_groups, end_unit - unit) * L::unit_bytes;
        if (Tokens == 16 && unit == first_unit + config.weight_stages * config.unit_groups) {
          // The ring is full. A block that started early would otherwise leave memory idle.
          const int ahead = smaller(2 * config.unit_groups, end_unit - unit) * L::unit_bytes;
          if (lane < panels) prefetch_bulk(from, ahead);
          __syncwarp();
        }
        weights.wait_empty();
        if (lane == 0) weights.full().arrive_expecting(panels * bytes);
        __syncwarp();
        if (lane < panels)
          copy_bulk(shared_address(weight_stage()) + lane * panel_bytes, from, bytes, weights.full(), policy);
        __syncwarp();
        weights.advance();
      }
    } while (next_tile());
  }

  QC_DEVICE void produce_tokens(const TensorMap& x) {
    if (elect_one()) prefetch_map(x);
    wait_for_previous_kernel();
    do {
      QC_ROLLED
      for (int unit = first_unit; unit < end_unit; unit += config.unit_groups) {
        QC_ROLLED
        for (int column = 0; column < L::unit_length; column += 64 * stage_boxes) {
          tokens.wait_empty();
          if (elect_one())
            copy_tokens(x, unit * L::unit_length + column, smaller(config.unit_groups, end_unit - unit));
          tokens.advance();
        }
      }
      QC_ROLLED
      for (int left = is_last_tile() ? 0 : empty_stages(); left > 0; --left) {
        tokens.wait_empty();
        if (elect_one()) tokens.full().arrive();
        tokens.advance();
      }
    } while (next_tile());
  }

 private:
  // Blocks that share x each load their part of the rows for all.
  QC_DEVICE void copy_tokens(const TensorMap& x, int column, int groups) const {
    const int own_row = number % sharers() * config.box_rows;
    tokens.full().arrive_expecting(groups * stage_boxes * sharers() * config.box_rows * box_row_bytes);
    QC_ROLLED
    for (int group = 0; group < groups; ++group, column += L::unit_length) {
      QC_UNROLL
      for (int box = 0; box < stage_boxes; ++box) {
        const uint32_t to = token_stage() + (group * stage_boxes + box) * box_bytes;
        if (sharers() == 1) {
          copy_box(to, x, column + 64 * box, tile.first, tokens.full());
        } else {
          copy_box_to_cluster(to + own_row * box_row_bytes, x, column + 64 * box, tile.first + own_row,
                              tokens.full(), sharers());
        }
      }
    }
  }
};

}  // namespace qc::sdk::detail
#endif
