// The streaming kernel's schedule, and the warps that fill its ring. See stream_gemm.cuh.
#pragma once

#include <quixicore/sdk/cuda/pipeline.cuh>
#include <quixicore/sdk/detail/configs.hpp>
#include <quixicore/sdk/detail/problem.hpp>

namespace qc::sdk::detail {

// A warp's view of its block. Every warp walks through the same passes and stages by itself.
struct StreamBlock {
  const Problem& problem;
  const StreamConfig& config;
  uint8_t* shared;
  Ring ring;
  Share units;

  // The current pass.
  TokenTile tile;
  int first_panel;
  int panels;

  QC_DEVICE StreamBlock(const Problem& launched, const StreamConfig& launch, uint8_t* memory)
      : problem(launched), config(launch), shared(memory), ring(shared_address(memory), launch.stages) {
    share_out(problem.token_tiles(config.tokens) * problem.panels, problem.panel_granule());
    units.begin = problem.units * blockIdx.x >> config.split_bits;
    units.end = problem.units * (blockIdx.x + 1) >> config.split_bits;
  }

  // Blocks of rows that have no expert usually come last. Teams that got only those would stand idle.
  QC_DEVICE void share_out_used_tiles() {
    int used = 0;
#pragma unroll 4
    for (int block = lane_index(); block < ceil_div(problem.tokens, problem.block_tokens); block += 32)
      used = problem.block_expert[block] >= 0 ? block + 1 : used;
    const int all =
        __reduce_max_sync(~0U, used) * ceil_div(problem.block_tokens, config.tokens) * problem.panels;
    // A share that ends within an expert costs a pass more, so whole passes are dealt if that is nearly even.
    const bool by_passes = problem.panels % config.panel_warps == 0 &&
                           all >= round_up(all, config.teams * config.panel_warps) / 5 * 4;
    share_out(all, by_passes ? config.panel_warps : problem.panel_granule());
  }

  QC_DEVICE bool next_pass() {
    while (next_ < end_) {
      tile = problem.token_tile(config.tokens, next_ / problem.panels);
      tile.count = uniform(tile.count);
      first_panel = next_ % problem.panels;
      panels = smaller<int>(end_ - next_, problem.panels - first_panel);
      if (tile.count > 0) panels = smaller(panels, config.panel_warps);
      next_ += panels;
      if (tile.count > 0) return true;
    }
    return false;
  }

  QC_DEVICE bool is_last_pass() const { return next_ == end_; }

  QC_DEVICE uint8_t* stage() const {
    return shared + config.stages_offset + ring.stage() * config.stage_bytes;
  }

  // Each pass ends in an empty stage, in which the consumers add up their sums.
  template <class L>
  QC_DEVICE void produce_weights() {
    if (!problem.constant_weights) wait_for_previous_kernel();
    const int stage_units = config.slab_warps / L::slabs_per_unit;
    int ring_full_at = units.begin + config.stages * stage_units;
    while (next_pass()) {
      // Lane i follows panel i.
      const uint8_t* from =
          problem.panel_data(tile.expert(), first_panel + smaller(lane_index(), panels - 1), L::unit_bytes) +
          int64_t{units.begin} * L::unit_bytes;
      QC_ROLLED
      for (int unit = units.begin;; unit += stage_units, from += config.panel_bytes) {
        if (unit == ring_full_at) prefetch_weights(from, int64_t{units.end - unit} * L::unit_bytes);
        copy_weights(from, clamped(units.end - unit, 0, stage_units) * L::unit_bytes);
        if (unit >= units.end) break;
      }
      ring_full_at = -1;
    }
  }

  template <class L>
  QC_DEVICE void produce_tokens(int warp) {
    const int stage_length = config.slab_warps * slab_length;
    const int end = units.end * L::unit_length;
    while (next_pass()) {
      const uint16_t* x =
          static_cast<const uint16_t*>(problem.x.data) + (tile.first + warp) * problem.x.stride;
      wait_for_previous_kernel();
      QC_ROLLED
      for (int first = units.begin * L::unit_length;; first += stage_length) {
        ring.wait_empty();
        copy_tokens(warp, x, first, smaller(stage_length, end - first));
        ring.advance();
        if (first >= end) break;
      }
    }
  }

 private:
  QC_DEVICE void share_out(uint32_t all_panels, int granule) {
    const Share share = share_of(all_panels, config.teams, blockIdx.y, granule);
    next_ = share.begin;
    end_ = share.end;
  }

  // A block that started early would otherwise leave memory idle while the last launch finishes its sums.
  QC_DEVICE void prefetch_weights([[maybe_unused]] const uint8_t* own_panel,
                                  [[maybe_unused]] int64_t left) const {
#if __CUDA_ARCH__ >= 900
    const auto bytes = static_cast<int>(smaller<int64_t>(left, config.prefetch_bytes));
    if (lane_index() < panels && bytes > 0) prefetch_bulk(own_panel, bytes);
    __syncwarp();
#endif
  }
  QC_DEVICE void copy_weights(const uint8_t* own_panel, int bytes) {
    ring.wait_empty();
    const uint32_t to = shared_address(stage());
    if (config.bulk_copies) {
#if __CUDA_ARCH__ >= 900
      if (lane_index() == 0) ring.full().arrive_expecting(panels * bytes);
      __syncwarp();
      if (lane_index() < panels && bytes > 0) {
        copy_bulk(to + lane_index() * config.panel_bytes, own_panel, bytes, ring.full(),
                  cache_policy(Reuse::none));
      }
      __syncwarp();
#endif
    } else {
      QC_ROLLED
      for (int panel = 0; panel < panels; ++panel) {
        const uint8_t* from = pointer_of_lane(own_panel, panel);
#pragma unroll 4
        for (int at = lane_index() * 16; at < bytes; at += 512)
          copy_async(to + panel * config.panel_bytes + at, from + at);
      }
      ring.full().arrive_after_copies();
    }
    ring.advance();
  }

  // Arrives for all 32 lanes, also when there is nothing to copy.
  QC_DEVICE void copy_tokens(int warp, const uint16_t* x, int first, int length) const {
    const uint32_t row = shared_address(stage()) + config.x_offset + warp * config.x_stride;
    const auto for_each_token = [&](uint32_t to, const uint16_t* from, auto copy) {
#pragma unroll 4
      for (int token = warp; token < tile.count; token += config.token_warps) {
        copy(to, from);
        to += config.token_warps * config.x_stride;
        from += config.token_warps * problem.x.stride;
      }
    };
#if __CUDA_ARCH__ >= 900
    // With the copy engine there is one token warp. It must not use arrive_after_copies, which can overtake
    // the count of expected bytes and so end the phase before x has come.
    if (config.bulk_copies && length > 0 && first + length <= problem.cols) {
      if (elect_one()) {
        ring.full().arrive_expecting(2 * length * tile.count);
        for_each_token(row, x + first, [&](uint32_t to, const uint16_t* from) {
          copy_bulk(to, from, 2 * length, ring.full());
        });
        ring.full().arrive_for(31);
      }
      __syncwarp();
      return;
    }
#endif
    QC_ROLLED
    for (int at = lane_index() * 8; at < length; at += 256) {
      // Columns past K become zeros, since padded weights times stale bytes could be NaN.
      const bool valid = first + at < problem.cols;
      for_each_token(row + at * 2, x + (valid ? first + at : 0),
                     [&](uint32_t to, const uint16_t* from) { copy_async(to, from, valid); });
    }
    ring.full().arrive_after_copies();
  }

  uint32_t next_, end_;  // count panels, through all token tiles
};

}  // namespace qc::sdk::detail
