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

#include <kernels/qgemm/mma/wgmma.cuh>
#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/multicast.cuh>

namespace qc::kernels {

template <class F, class Mma>
class WarpSpecializedMainloop {
  using L = Layout<F>;
  static constexpr HopperShape shape = hopper_shape(Mma::tokens, Mma::warp_tiles);
  static constexpr bool is_large = shape.is_large();
  static constexpr int stage_boxes = shape.stage_boxes();
  static constexpr int box_bytes = shape.box_bytes();

 public:
  static constexpr bool needs_wgmma = true;
  static constexpr bool is_warp_specialized = true;
  static constexpr bool lets_next_kernel_start = true;
  static constexpr int max_threads = shape.max_threads;
  static constexpr int min_blocks = 1;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  QC_DEVICE explicit WarpSpecializedMainloop(const HopperParams& given)
      : params_(given),
        problem_(given.problem),
        config_(given.config),
        weights_(shared_address(shared_) + config_.barriers_offset, config_.weight_stages),
        tokens_(shared_address(shared_) + config_.barriers_offset + HopperConfig::barrier_bytes / 2,
                config_.token_stages) {
    if (multicast() > 1)
      to_peer_ = address_in_block(shared_address(shared_), lane_index() % 2) - shared_address(shared_);
  }

  // A large block's rings count all its warps, since the next tile may need them.
  QC_DEVICE void start(const WorkTile& tile) {
    const int releasing = is_large ? config_.consumer_warps() : Mma::busy_warps(config_, tile.n_tiles);
    if (warp_ == 0) weights_.init(1, releasing);
    if (warp_ == 1) tokens_.init(1, releasing * multicast());
    if (multicast() == 1) return __syncthreads();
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
    fill_decoder_table<F, typename Mma::Decoder>(shared_ + config_.decoders_offset,
                                                 32 * config_.consumer_warps());
  }

  template <class Scheduler, class Done>
  QC_DEVICE void multiply(const Scheduler& scheduler, Done done) {
    const int warpgroup_k = params_.schedule.by_warpgroups_n.quotient(warp_ / 4);
    const int first_tile = (warp_ - warpgroup_k * 4 * config_.warpgroups_n) * Mma::warp_tiles;
    if (first_tile / (4 * Mma::warp_tiles) < Mma::busy_warpgroups_n(scheduler.tile.n_tiles)) {
      Mma mma(warpgroup_k, first_tile, shared_ + config_.decoders_offset);
      accumulate(scheduler.tile, mma);
      if (!scheduler.is_last()) borrow_stages();
      done(mma);
    } else if constexpr (is_large) {
      stand_by(scheduler.tile);
      if (!scheduler.is_last()) borrow_stages();
    }
    wait_for_previous_kernel();
  }

  [[nodiscard]] QC_DEVICE uint8_t* scratch() const { return shared_ + (is_large ? config_.acc_offset : 0); }

  QC_DEVICE void reclaim_scratch() const {
    fence_async_proxy();
    // Tells ptxas that the warp has converged, which keeps the main loop's addresses in uniform registers.
    sync_threads<accumulators_staged_barrier>(32 * config_.consumer_warps());
    QC_ROLLED
    for (int left = config_.acc_stages; left > 0; --left) release_tokens(config_.token_stages - left);
  }

  // No block may leave while another still releases its stages.
  QC_DEVICE void finish_consuming() const {
    if (multicast() == 1) return;
    cluster_arrive_relaxed();
    cluster_wait();
  }

 private:
  [[nodiscard]] QC_DEVICE int multicast() const { return is_large ? config_.multicast : 1; }

  [[nodiscard]] QC_DEVICE uint8_t* weight_stage() const {
    return shared_ + config_.weights_offset + weights_.stage() * config_.weight_stage_bytes;
  }
  [[nodiscard]] QC_DEVICE uint32_t token_stage() const {
    return shared_address(shared_) + tokens_.stage() * config_.token_stage_bytes;
  }

  QC_DEVICE void release_tokens(int stage) const {
    if constexpr (!is_large) return tokens_.release(stage);
    if constexpr (is_built_for_racecheck) return release_in_cluster(tokens_, stage, multicast());
    __syncwarp();
    if (lane_index() < multicast()) arrive_in_cluster(tokens_.empty(stage).address + to_peer_);
  }

  // Between tiles, the ring of activations runs empty to the end of a lap. Its last stages are the scratch
  // memory.
  [[nodiscard]] QC_DEVICE int empty_stages() const {
    const int left = config_.token_stages - tokens_.stage();
    return left >= config_.acc_stages ? left : left + config_.token_stages;
  }

  QC_DEVICE void borrow_stages() {
    QC_ROLLED
    for (int left = empty_stages(); left > 0; --left) {
      tokens_.wait_full();
      if (left > config_.acc_stages) release_tokens(tokens_.stage());
      tokens_.advance();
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
      weights_.wait_full();
      QC_UNROLL
      for (int k_tile = 0; k_tile < L::k_tiles_per_k_block; ++k_tile) {
        QC_UNROLL
        for (int i = 0; i < Mma::warp_tiles; ++i) {
          load_k_tile<F>(mma.tiles[i], weight_stage() + weights_offset + i * L::tile_bytes, k_tile,
                         corner.moved(i * tile_rows, k_block * L::k_block_cols));
        }
        add_k_tile(mma, k_tile > 0, last_stage);
      }
      weights_.release();
      weights_.advance();
      k_block += config_.warpgroups_k;
    } while (k_block < tile.k.end);
    wgmma_wait<0>();
    release_tokens(last_stage);
    mma.pin();
  }

  // last_stage is the stage of activations that the batch in flight reads, or -1 before the first batch.
  QC_DEVICE void add_k_tile(Mma& mma, bool is_later, int& last_stage) {
    QC_UNROLL
    for (int batch = 0; batch < steps_per_k_tile / Mma::batch_steps; ++batch) {
      mma.dequantize(batch);
      const bool started = is_later || batch > 0 || last_stage >= 0;
      const int box = batch % stage_boxes;
      if (box == 0) tokens_.wait_full();
      const uint64_t x = swizzled_operand(token_stage() + mma.warpgroup_k * stage_boxes * box_bytes);
      mma.multiply(batch, x + box * box_bytes / 16, started);
      if (box == 0 && started) release_tokens(last_stage);
      if (box + 1 == stage_boxes) {
        last_stage = tokens_.stage();
        tokens_.advance();
      }
    }
  }

  QC_DEVICE void stand_by(const WorkTile& tile) {
    QC_ROLLED
    for (int k_block = tile.k.begin; k_block < tile.k.end; k_block += config_.warpgroups_k) {
      weights_.wait_full();
      weights_.release();
      weights_.advance();
      QC_ROLLED
      for (int column = 0; column < L::k_block_cols; column += 64 * stage_boxes) {
        tokens_.wait_full();
        release_tokens(tokens_.stage());
        tokens_.advance();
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
      const uint8_t* from = problem_.n_tile_data(tile.tokens.expert(), n_tile, L::k_block_bytes) +
                            int64_t{tile.k.begin} * L::k_block_bytes;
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
        weights_.wait_empty();
        if (lane == 0) weights_.full().arrive_expecting(tile.n_tiles * bytes);
        __syncwarp();
        if (lane < tile.n_tiles)
          copy_bulk(shared_address(weight_stage()) + lane * n_tile_bytes, from, bytes, weights_.full(),
                    policy);
        __syncwarp();
        weights_.advance();
      }
    } while (scheduler.next());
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
        for (int column = 0; column < L::k_block_cols; column += 64 * stage_boxes) {
          tokens_.wait_empty();
          if (elect_one())
            copy_tokens(tile.tokens.first, k_block * L::k_block_cols + column,
                        smaller(config_.warpgroups_k, tile.k.end - k_block));
          tokens_.advance();
        }
      }
      QC_ROLLED
      for (int left = scheduler.is_last() ? 0 : empty_stages(); left > 0; --left) {
        tokens_.wait_empty();
        if (elect_one()) tokens_.full().arrive();
        tokens_.advance();
      }
    } while (scheduler.next());
  }

  // Blocks that multicast each load their part of the rows for both.
  QC_DEVICE void copy_tokens(int first_token, int column, int k_blocks) const {
    const int box_rows = params_.schedule.box_rows;
    const int own_row = (blockIdx.x & (multicast() - 1)) * box_rows;
    tokens_.full().arrive_expecting(k_blocks * stage_boxes * multicast() * box_rows * box_row_bytes);
    QC_ROLLED
    for (int i = 0; i < k_blocks; ++i, column += L::k_block_cols) {
      QC_UNROLL
      for (int box = 0; box < stage_boxes; ++box) {
        const uint32_t to = token_stage() + (i * stage_boxes + box) * box_bytes;
        if (multicast() == 1) {
          copy_box(to, params_.x, column + 64 * box, first_token, tokens_.full());
        } else {
          copy_box_to_cluster(to + own_row * box_row_bytes, params_.x, column + 64 * box,
                              first_token + own_row, tokens_.full(), multicast());
        }
      }
    }
  }

  const HopperParams& params_;
  const Problem& problem_;
  const HopperConfig& config_;
  uint8_t* const shared_ = dynamic_shared();
  Ring weights_, tokens_;
  const int warp_ = warp_index();
  uint32_t to_peer_ = 0;  // from this block's shared memory to that in which the lane releases stages of x
#endif
};

}  // namespace qc::kernels
