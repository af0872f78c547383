// The main loop on Hopper, for any number of tokens.
//
//   W: global -bulk copy-> ring -dequantize-> registers (operand A) -+
//   x: global -TMA-------> ring -------------------------(operand B)-+-> wgmma
//
// One producer warp feeds each ring. Consumer warpgroups dequantize the next steps while the tensor cores
// work on the last. With the largest tiles a block is persistent, and loads its next tile during the
// epilogue, and the two blocks of a cluster multicast x to each other. That saves power, which is what limits
// them.
#pragma once

#include <kernels/qgemm/mainloop/next_weights.cuh>
#include <kernels/qgemm/mma/token_scales.cuh>
#include <kernels/qgemm/mma/wgmma.cuh>
#include <kernels/qgemm/params.hpp>

namespace qc::kernels {

template <class F, class Mma>
class WarpSpecializedMainloop {
  using L = Layout<F>;
  static constexpr HopperShape shape = Mma::shape;
  static constexpr bool is_large = shape.is_large();
  static constexpr int stage_boxes = shape.stage_boxes();
  static constexpr int box_bytes = shape.box_bytes();
  static constexpr int box_cols = shape.box_cols();
  static constexpr bool is_int8 = shape.is_int8;
  static constexpr bool is_brief = shape.tokens <= 32;  // so the pauses between launches matter

 public:
  static constexpr bool needs_wgmma = true;
  static constexpr bool is_warp_specialized = true;
  static constexpr bool lets_next_kernel_start = true;
  static constexpr int max_threads = shape.max_threads;
  static constexpr int min_blocks = 1;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  QC_DEVICE explicit WarpSpecializedMainloop(const HopperParams& given)
      : params_(given), problem_(given.problem), config_(given.config), rings_(given.config) {
    if (is_brief && warp_ == 2) prefetch_parameter(given);
  }

  // A large block's rings count all its warps, since the next tile may need them.
  QC_DEVICE void start(const WorkTile& tile) {
    const int releasing = is_large ? config_.consumer_warps() : Mma::busy_warps(config_, tile.n_tiles);
    if (warp_ == 0) rings_.weights.init(1, releasing);
    if (warp_ == 1) rings_.tokens.init(is_int8 ? 1 + 32 : 1, releasing * rings_.multicast());
    if (is_int8 && warp_ == 2) rings_.turns.init();
    if (rings_.multicast() == 1) return __syncthreads();
    cluster_arrive();
    cluster_wait();
  }

  [[nodiscard]] QC_DEVICE bool is_consumer() const { return warp_ < config_.consumer_warps(); }

  template <class Scheduler>
  QC_DEVICE void produce(Scheduler& scheduler) {
    if constexpr (is_large) shrink_registers<40>();
    if (warp_ == config_.consumer_warps()) produce_weights(scheduler);
    if (warp_ == config_.consumer_warps() + 1) produce_tokens(scheduler);
  }

  QC_DEVICE void start_consuming() const {
    if constexpr (is_large) grow_registers<232>();
    fill_decoder_table<F, typename Mma::Decoder>(rings_.shared + config_.decoders_offset,
                                                 32 * config_.consumer_warps());
  }

  template <class Scheduler, class Done>
  QC_DEVICE void multiply(const Scheduler& scheduler, Done done) {
    const int warpgroup_k = params_.schedule.by_warpgroups_n.quotient(warp_ / 4);
    const int first_tile = (warp_ - warpgroup_k * 4 * config_.warpgroups_n) * Mma::warp_tiles;
    if (first_tile / (4 * Mma::warp_tiles) < Mma::busy_warpgroups_n(scheduler.tile.n_tiles)) {
      Mma mma(warpgroup_k, first_tile, rings_.shared + config_.decoders_offset);
      // In int8 the order of waiting and working decides the speed, so each Mma has its own.
      if constexpr (is_int8) {
        mma.accumulate(params_, scheduler.tile, rings_);
      } else {
        accumulate(scheduler.tile, mma);
      }
      if (!scheduler.is_last()) borrow_stages();
      done(mma);
    } else if constexpr (is_large) {
      stand_by(scheduler.tile);
      if (!scheduler.is_last()) borrow_stages();
    }
    wait_for_previous_kernel();
  }

  [[nodiscard]] QC_DEVICE uint8_t* scratch() const {
    return rings_.shared + (is_large ? config_.acc_offset : 0);
  }

  QC_DEVICE void reclaim_scratch() const {
    fence_async_proxy();
    // Tells ptxas that the warp has converged, which keeps the main loop's addresses in uniform registers.
    sync_threads<accumulators_staged_barrier>(32 * config_.consumer_warps());
    QC_ROLLED
    for (int left = lends_scratch() ? config_.acc_stages : 0; left > 0; --left)
      rings_.release_tokens(config_.token_stages - left);
  }

  // No block may leave while another still releases its stages.
  QC_DEVICE void finish_consuming() const {
    if (rings_.multicast() == 1) return;
    cluster_arrive_relaxed();
    cluster_wait();
  }

 private:
  [[nodiscard]] QC_DEVICE bool lends_scratch() const {
    return !(Mma::may_store_directly && params_.stores_directly);
  }

  // Between tiles, the ring of activations runs empty to the end of a lap. Its last stages are the scratch
  // memory.
  [[nodiscard]] QC_DEVICE int empty_stages() const {
    if (!lends_scratch()) return 0;
    const int left = config_.token_stages - rings_.tokens.stage();
    return left >= config_.acc_stages ? left : left + config_.token_stages;
  }

  QC_DEVICE void borrow_stages() {
    QC_ROLLED
    for (int left = empty_stages(); left > 0; --left) {
      rings_.tokens.wait_full();
      if (left > config_.acc_stages) rings_.release_tokens(rings_.tokens.stage());
      rings_.tokens.advance();
    }
  }

  // Every warpgroup has a k-block in the first stage. One that has none in the last stage just leaves, since
  // nothing is waiting to refill it. Rows past the block's n-tiles multiply stale bytes and are dropped.
  QC_DEVICE void accumulate(const WorkTile& tile, Mma& mma) {
    const int n_tile = mma.first_tile / 2;
    const int weights_offset = (n_tile * config_.warpgroups_k + mma.warpgroup_k) * L::k_block_bytes +
                               mma.first_tile % 2 * L::tile_bytes;
    const Place corner = problem_.corner(tile.tokens.expert(), tile.first_n_tile + n_tile)
                             .moved(mma.first_tile % 2 * tile_rows, 0);
    int k_block = tile.k.begin + mma.warpgroup_k;
    int last_stage = -1;
    start_decoding<F, Mma::warp_tiles>(problem_, mma.tiles, corner, tile.k);
    do {
      rings_.weights.wait_full();
      QC_UNROLL
      for (int k_tile = 0; k_tile < L::k_tiles_per_k_block; ++k_tile) {
        QC_UNROLL
        for (int i = 0; i < Mma::warp_tiles; ++i) {
          load_k_tile<F>(mma.tiles[i], rings_.weight_stage() + weights_offset + i * L::tile_bytes, k_tile,
                         corner.moved(i * tile_rows, k_block * L::k_block_cols));
        }
        add_k_tile(mma, k_tile > 0, last_stage);
      }
      rings_.weights.release();
      rings_.weights.advance();
      k_block += config_.warpgroups_k;
    } while (k_block < tile.k.end);
    wgmma_wait<0>();
    rings_.release_tokens(last_stage);
    mma.pin();
  }

  // last_stage is the stage of activations that the batch in flight reads, or -1 before the first batch.
  QC_DEVICE void add_k_tile(Mma& mma, bool is_later, int& last_stage) {
    QC_UNROLL
    for (int batch = 0; batch < steps_per_k_tile / Mma::batch_steps; ++batch) {
      mma.dequantize(batch);
      const bool started = is_later || batch > 0 || last_stage >= 0;
      const int box = batch % stage_boxes;
      if (box == 0) rings_.tokens.wait_full();
      const uint64_t x = swizzled_operand(rings_.token_stage() + mma.warpgroup_k * stage_boxes * box_bytes);
      mma.multiply(batch, x + box * box_bytes / 16, started);
      if (box == 0 && started) rings_.release_tokens(last_stage);
      if (box + 1 == stage_boxes) {
        last_stage = rings_.tokens.stage();
        rings_.tokens.advance();
      }
    }
  }

  QC_DEVICE void stand_by(const WorkTile& tile) {
    QC_ROLLED
    for (int k_block = tile.k.begin; k_block < tile.k.end; k_block += config_.warpgroups_k) {
      rings_.weights.wait_full();
      rings_.weights.release();
      rings_.weights.advance();
      QC_ROLLED
      for (int column = 0; column < L::k_block_cols; column += box_cols * stage_boxes) {
        rings_.tokens.wait_full();
        rings_.release_tokens(rings_.tokens.stage());
        rings_.tokens.advance();
      }
    }
  }

  // Lane i follows n-tile i.
  template <class Scheduler>
  QC_DEVICE void produce_weights(Scheduler& scheduler) {
    const WorkTile& tile = scheduler.tile;
    const int lane = lane_index();
    const int n_tile_bytes = config_.warpgroups_k * L::k_block_bytes;
    const uint64_t policy = cache_policy(problem_.block_tokens <= Mma::tokens ? Reuse::none : Reuse::likely);
    do {
      const int n_tile = tile.first_n_tile + smaller(lane, tile.n_tiles - 1);
      const uint8_t* from =
          problem_.n_tile_data<L>(tile.tokens.expert(), n_tile) + int64_t{tile.k.begin} * L::k_block_bytes;
      if (!problem_.constant_weights) wait_for_previous_kernel();
      QC_ROLLED
      for (int k_block = tile.k.begin; k_block < tile.k.end;
           k_block += config_.warpgroups_k, from += n_tile_bytes) {
        const int bytes = smaller(config_.warpgroups_k, tile.k.end - k_block) * L::k_block_bytes;
        if (Mma::tokens == 16 && k_block == tile.k.begin + config_.weight_stages * config_.warpgroups_k) {
          // The ring is full. A block that started early would otherwise leave memory idle.
          const int ahead = smaller(2 * config_.warpgroups_k, tile.k.end - k_block) * L::k_block_bytes;
          if (lane < tile.n_tiles) prefetch_bulk(from, ahead);
          __syncwarp();
        }
        rings_.weights.wait_empty();
        if (lane == 0) rings_.weights.full().arrive_expecting(tile.n_tiles * bytes);
        __syncwarp();
        if (lane < tile.n_tiles)
          copy_bulk(shared_address(rings_.weight_stage()) + lane * n_tile_bytes, from, bytes,
                    rings_.weights.full(), policy);
        __syncwarp();
        rings_.weights.advance();
      }
    } while (scheduler.next());
    if constexpr (is_brief) prefetch_next_weights(problem_, params_.prefetch);
  }

  template <class Scheduler>
  QC_DEVICE void produce_tokens(Scheduler& scheduler) {
    const WorkTile& tile = scheduler.tile;
    if (elect_one()) prefetch_map(params_.x);
    wait_for_previous_kernel();
    do {
      QC_ROLLED
      for (int k_block = tile.k.begin; k_block < tile.k.end; k_block += config_.warpgroups_k) {
        QC_ROLLED
        for (int column = 0; column < L::k_block_cols; column += box_cols * stage_boxes) {
          rings_.tokens.wait_empty();
          if (elect_one())
            copy_tokens(tile.tokens.first, k_block * L::k_block_cols + column,
                        smaller(config_.warpgroups_k, tile.k.end - k_block));
          if constexpr (is_int8) copy_scales(tile, k_block * L::k_tiles_per_k_block + column / k_tile_cols);
          rings_.tokens.advance();
        }
      }
      QC_ROLLED
      for (int left = scheduler.is_last() ? 0 : empty_stages(); left > 0; --left) {
        rings_.tokens.wait_empty();
        if (elect_one()) rings_.tokens.full().arrive();
        if constexpr (is_int8) rings_.tokens.full().arrive_after_copies();
        rings_.tokens.advance();
      }
    } while (scheduler.next());
    if constexpr (is_int8) wait_for_all_copies();
  }

  // By the whole warp. They may lie at any address, which rules out the copy engine.
  QC_DEVICE void copy_scales(const WorkTile& tile, int k_tile) const {
    copy_token_scales<Mma::tokens, 32>(rings_.token_stage() + box_bytes, params_.scales, problem_,
                                       tile.tokens, k_tile, k_tile + 1 == tile.k.end * L::k_tiles_per_k_block,
                                       lane_index());
    rings_.tokens.full().arrive_after_copies();
  }

  // Blocks that multicast each load their part of the rows for both.
  QC_DEVICE void copy_tokens(int first_token, int column, int k_blocks) const {
    const int box_rows = params_.schedule.box_rows;
    const int own_row = (blockIdx.x & (rings_.multicast() - 1)) * box_rows;
    rings_.tokens.full().arrive_expecting(k_blocks * stage_boxes * rings_.multicast() * box_rows *
                                          box_row_bytes);
    QC_ROLLED
    for (int i = 0; i < k_blocks; ++i, column += L::k_block_cols) {
      QC_UNROLL
      for (int box = 0; box < stage_boxes; ++box) {
        const uint32_t to = rings_.token_stage() + (i * stage_boxes + box) * box_bytes;
        if (rings_.multicast() == 1) {
          copy_box(to, params_.x, column + box_cols * box, first_token, rings_.tokens.full());
        } else {
          copy_box_to_cluster(to + own_row * box_row_bytes, params_.x, column + box_cols * box,
                              first_token + own_row, rings_.tokens.full(), rings_.multicast());
        }
      }
    }
  }

  const HopperParams& params_;
  const Problem& problem_;
  const HopperConfig& config_;
  HopperRings<shape> rings_;
  const int warp_ = warp_index();
#endif
};

}  // namespace qc::kernels
