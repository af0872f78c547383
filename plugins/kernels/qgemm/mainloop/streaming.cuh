// The main loop for up to 16 tokens, which is bound by reading W.
//
//   W: global -> ring -dequantize-> registers -+
//   x: global -> ring -ldmatrix----------------+-> mma.sync
//
// Producer warps fill the ring. In each stage, every consumer warp multiplies one k-tile of one n-tile. A
// pass ends in an empty stage, which is the epilogue's scratch memory. A block that takes half an SM lets the
// next launch start beside it and fill its own ring with weights, so memory does not go idle between
// launches.
#pragma once

#include <kernels/qgemm/dequant/dequantizer.cuh>
#include <kernels/qgemm/mainloop/next_weights.cuh>
#include <kernels/qgemm/mainloop/normed_token.cuh>
#include <kernels/qgemm/mma/mma_sync.cuh>
#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/cluster.cuh>
#include <quixicore/sdk/cuda/pipeline.cuh>

namespace qc::kernels {

// Shared memory: | ring's barriers | lane sums | 16 zero bytes | epilogue's barrier | reduce buffer |
//                | normed x | tables | stages |
template <class F, class Mma, bool MayHaveNorm>
class StreamingMainloop {
  using L = Layout<F>;

 public:
  static constexpr bool is_warp_specialized = true;
  static constexpr bool lets_next_kernel_start = false;  // It chooses when.
  // Claiming 24 warps keeps the kernel to 80 registers. Half an SM of it then leaves room for attention to
  // start.
  static constexpr int max_threads =
      32 * (MayHaveNorm && !DecodesWholeBlocks<F> ? 24 : StreamConfig::max_warps);
  static constexpr int min_blocks = 1;

  QC_DEVICE explicit StreamingMainloop(const StreamParams& params)
      : params_(params),
        problem_(params.problem),
        config_(params.config),
        by_warps_n_(params.schedule.by_warps_n),
        ring_(shared_address(shared_), config_.stages) {
    if (!problem_.starts_next_late) let_next_kernel_start();
    if (warp_ == 1) prefetch_parameter(params);
    if (warp_ == 0) {
      if (threadIdx.x == 0) {
        Barrier{shared_address(shared_) + StreamConfig::reduce_barrier_offset}.init(1);
        *zeros() = {};
      }
      ring_.init((config_.bulk_copies ? 1 : 32) + (has_norm() ? 0 : 32 * config_.token_warps),
                 config_.consumer_warps());
    }
    __syncthreads();
#if __CUDA_ARCH__ >= 900
    // The epilogue waits for this before it sends anything to another block.
    if (config_.split_k_bits > 0) cluster_arrive();
    // Under racecheck that wait ends only once the producers wait too, or leave.
    if (is_built_for_racecheck && config_.split_k_bits > 0 && !is_consumer()) cluster_wait();
#endif
  }

  QC_DEVICE static void start(const WorkTile& /*tile*/) {}
  [[nodiscard]] QC_DEVICE bool is_consumer() const { return warp_ < config_.consumer_warps(); }

  template <class Scheduler>
  QC_DEVICE void produce(Scheduler& scheduler) {
    const int producer = warp_ - config_.consumer_warps();
    if (producer == 0) {
      produce_weights(scheduler);
      prefetch_next_weights(problem_, params_.prefetch);
    } else if (!has_norm()) {
      produce_tokens(scheduler, producer - 1);
    }
    wait_for_previous_kernel();
    wait_for_all_copies();
  }

  QC_DEVICE void start_consuming() const {
    fill_decoder_table<F, typename Mma::Decoder>(shared_ + config_.decoders_offset,
                                                 32 * config_.consumer_warps());
    using T = typename Mma::Operand;
    if (!has_norm()) return;
    if (T::dtype == QC_BF16 && problem_.x_dtype == QC_F32)
      return NormedToken<T, QC_F32>(params_).write_to(shared_);
    NormedToken<T, T::dtype>(params_).write_to(shared_);
  }

  template <class Scheduler, class Done>
  QC_DEVICE void multiply(const Scheduler& scheduler, Done done) {
    // After an epilogue ptxas no longer knows that all lanes agree on these. Shuffles tell it again.
    shared_ = dynamic_shared();
    warp_ = warp_index();
    WorkTile tile = scheduler.tile;
    tile.n_tiles = uniform(tile.n_tiles);
    tile.k = {uniform(tile.k.begin), uniform(tile.k.end)};
    const int k_tile = by_warps_n_.quotient(warp_);
    const int n_tile = warp_ - k_tile * config_.warps_n;
    const int own_k_block = k_tile / L::k_tiles_per_k_block;
    const int weights_offset = n_tile * config_.n_tile_bytes + own_k_block * L::k_block_bytes;
    const WarpWork work = scheduler.work_of(n_tile);
    const Place corner = problem_.corner(work.expert, work.n_tile);
    const int x_offset =
        has_norm() ? config_.normed_offset : config_.x_offset + work.first_token * config_.x_stride;
    Mma mma({x_offset + k_tile * k_tile_cols * 2, config_.x_stride, work.tokens, shared_address(zeros())},
            shared_ + config_.decoders_offset, warp_);
    start_decoding<F>(problem_, mma.tiles, corner, tile.k);
    wait_for_previous_kernel();
    let_next_kernel_start();
    with_constant_k_tile<F>(k_tile, [&](int within_k_block) {
      QC_ROLLED
      for (int first = tile.k.begin; first < tile.k.end; first += stage_k_blocks()) {
        ring_.wait_full();
        const int k_block = first + own_k_block;
        if (n_tile < tile.n_tiles && k_block < tile.k.end)
          mma.add_k_tile(scratch() + weights_offset,
                         has_norm() ? shared_ + first * L::k_block_cols * 2 : scratch(), within_k_block,
                         corner.moved(0, k_block * L::k_block_cols));
        ring_.release();
        ring_.advance();
      }
    });
    ring_.wait_full();
    done(mma);
  }

  // The current stage.
  [[nodiscard]] QC_DEVICE uint8_t* scratch() const {
    return shared_ + config_.stages_offset + ring_.stage() * config_.stage_bytes;
  }

  QC_DEVICE void reclaim_scratch() {
    fence_async_proxy();
    // Tells ptxas that the warp has converged, which saves 15 registers in the main loop.
    sync_threads<accumulators_staged_barrier>(32 * config_.consumer_warps());
    ring_.release();
    ring_.advance();
  }

  QC_DEVICE static void finish_consuming() {}

 private:
  [[nodiscard]] QC_DEVICE bool has_norm() const { return MayHaveNorm && params_.prologue.weight != nullptr; }

  [[nodiscard]] QC_DEVICE float4* zeros() const {
    return reinterpret_cast<float4*>(shared_ + StreamConfig::barrier_bytes) - 2;
  }
  [[nodiscard]] QC_DEVICE int stage_k_blocks() const { return config_.warps_k / L::k_tiles_per_k_block; }

  // Lane i follows n-tile i.
  template <class Scheduler>
  QC_DEVICE void produce_weights(Scheduler& scheduler) {
    const WorkTile& tile = scheduler.tile;
    if (!problem_.constant_weights) wait_for_previous_kernel();
    int ring_full_at = tile.k.begin + config_.stages * stage_k_blocks();
    do {
      const WarpWork work = scheduler.work_of(smaller(lane_index(), tile.n_tiles - 1));
      const uint8_t* from =
          problem_.n_tile_data<L>(work.expert, work.n_tile) + int64_t{tile.k.begin} * L::k_block_bytes;
      QC_ROLLED
      for (int k_block = tile.k.begin;; k_block += stage_k_blocks(), from += config_.n_tile_bytes) {
        const int left = tile.k.end - k_block;
        if (k_block == ring_full_at) prefetch_weights(tile.n_tiles, from, int64_t{left} * L::k_block_bytes);
        copy_weights(tile.n_tiles, from, clamped(left, 0, stage_k_blocks()) * L::k_block_bytes);
        if (left <= 0) break;
      }
      ring_full_at = -1;
    } while (scheduler.next());
  }

  template <class Scheduler>
  QC_DEVICE void produce_tokens(Scheduler& scheduler, int warp) {
    const WorkTile& tile = scheduler.tile;
    const int stage_length = config_.warps_k * k_tile_cols;
    const int end = tile.k.end * L::k_block_cols;
    do {
      const uint16_t* x = static_cast<const uint16_t*>(problem_.x.data) + problem_.x_offset(tile.tokens) +
                          warp * problem_.x.stride;
      wait_for_previous_kernel();
      QC_ROLLED
      for (int first = tile.k.begin * L::k_block_cols;; first += stage_length) {
        ring_.wait_empty();
        const int length = smaller(stage_length, end - first);
        if (Mma::Operand::dtype == QC_BF16 && problem_.x_dtype == QC_F32) {
          round_tokens(tile.tokens, warp, first, length);
        } else {
          copy_tokens(tile.tokens, warp, x, first, length);
        }
        ring_.advance();
        if (first >= end) break;
      }
    } while (scheduler.next());
  }

  // A block that started early would otherwise leave memory idle while the last launch is in its epilogue.
  QC_DEVICE void prefetch_weights([[maybe_unused]] int n_tiles, [[maybe_unused]] const uint8_t* own_n_tile,
                                  [[maybe_unused]] int64_t left) const {
#if __CUDA_ARCH__ >= 900
    const auto bytes = static_cast<int>(smaller<int64_t>(left, config_.prefetch_bytes));
    if (lane_index() < n_tiles && bytes > 0) prefetch_bulk(own_n_tile, bytes);
    __syncwarp();
#endif
  }

  QC_DEVICE void copy_weights(int n_tiles, const uint8_t* own_n_tile, int bytes) {
    ring_.wait_empty();
    const uint32_t to = shared_address(scratch());
    if (config_.bulk_copies) {
#if __CUDA_ARCH__ >= 900
      if (lane_index() == 0) ring_.full().arrive_expecting(n_tiles * bytes);
      __syncwarp();
      if (lane_index() < n_tiles && bytes > 0) {
        copy_bulk(to + lane_index() * config_.n_tile_bytes, own_n_tile, bytes, ring_.full(),
                  cache_policy(Reuse::none));
      }
      __syncwarp();
#endif
    } else {
      QC_ROLLED
      for (int n_tile = 0; n_tile < n_tiles; ++n_tile) {
        const uint8_t* from = pointer_of_lane(own_n_tile, n_tile);
#pragma unroll 4
        for (int at = lane_index() * 16; at < bytes; at += 512)
          copy_async(to + n_tile * config_.n_tile_bytes + at, from + at);
      }
      ring_.full().arrive_after_copies();
    }
    ring_.advance();
  }

  // Arrives for all 32 lanes, also when there is nothing to copy.
  QC_DEVICE void copy_tokens(TokenTile tile, int warp, const uint16_t* x, int first, int length) const {
    const uint32_t row = shared_address(scratch()) + config_.x_offset + warp * config_.x_stride;
    const auto for_each_token = [&](uint32_t to, const uint16_t* from, auto copy) {
#pragma unroll 4
      for (int token = warp; token < tile.count; token += config_.token_warps) {
        copy(to, from);
        to += config_.token_warps * config_.x_stride;
        from += config_.token_warps * problem_.x.stride;
      }
    };
#if __CUDA_ARCH__ >= 900
    // One token warp can drive the copy engine. It must not use arrive_after_copies, which can overtake
    // the count of expected bytes and so end the phase before x has come.
    if (config_.bulk_copies && config_.token_warps == 1 && length > 0 && first + length <= problem_.cols) {
      if (elect_one()) {
        ring_.full().arrive_expecting(2 * length * tile.count);
        for_each_token(row, x + first, [&](uint32_t to, const uint16_t* from) {
          copy_bulk(to, from, 2 * length, ring_.full());
        });
        ring_.full().arrive_for(31);
      }
      __syncwarp();
      return;
    }
#endif
    QC_ROLLED
    for (int at = lane_index() * 8; at < length; at += 256) {
      // Columns past K become zeros, since padded weights times stale bytes could be NaN.
      const bool valid = first + at < problem_.cols;
      for_each_token(row + at * 2, x + (valid ? first + at : 0),
                     [&](uint32_t to, const uint16_t* from) { copy_async(to, from, valid); });
    }
    ring_.full().arrive_after_copies();
  }

  // f32 goes through registers, a k-tile of a token at a time. Several are loaded before the first is stored.
  QC_DEVICE void round_tokens(TokenTile tile, int warp, int first, int length) const {
    constexpr int at_once = StreamConfig::rounded_at_once;
    const float* x = static_cast<const float*>(problem_.x.data) + problem_.x_offset(tile) + first;
    int token = length > 0 ? warp : tile.count;
    int column = lane_index() * 4;
    while (token < tile.count) {
      float4 quads[at_once] = {};
      int places[at_once];
      QC_UNROLL
      for (int i = 0; i < at_once; ++i) {
        places[i] = token < tile.count ? token * config_.x_stride + 2 * column : -1;
        if (token < tile.count && first + column < problem_.cols)
          quads[i] = __ldcg(reinterpret_cast<const float4*>(x + token * problem_.x.stride + column));
        column += k_tile_cols;
        token += column < length ? 0 : config_.token_warps;
        column -= column < length ? 0 : length;
      }
      QC_UNROLL
      for (int i = 0; i < at_once; ++i) {
        if (places[i] >= 0)
          *reinterpret_cast<uint2*>(scratch() + config_.x_offset + places[i]) = pack_quad<BF16>(quads[i]);
      }
    }
    ring_.full().arrive();
  }

  const StreamParams& params_;
  const Problem& problem_;
  const StreamConfig& config_;
  const Divisor& by_warps_n_;
  uint8_t* shared_ = dynamic_shared();
  Ring ring_;
  int warp_ = warp_index();
};

}  // namespace qc::kernels
