// MLA decoding by wgmma, for 64 heads at a time. See decode_schedule.cuh.
//
// A block is a worker. While its first warpgroup turns one tile of keys into weights, the second loads the
// next tile. Then each weighs half of the values' columns, which is as many accumulators as its registers
// hold.
#pragma once

#include <kernels/attention/boxed_tile.cuh>

#include "decode_schedule.cuh"

namespace qc::serving {

struct HopperLatent {
  static constexpr int width = mla_latent + mla_rotary;
  static constexpr int warps = 8;
  static constexpr int most_in_block = 1;
  static constexpr int head_rows = 64;
  static constexpr int tile_keys = 64;
  static constexpr int least_tiles = 2;
  static constexpr int workers_per_multiprocessor = 1;
  static constexpr int value_width = mla_latent;
  using Tile = BoxedTile<64, width>;

  struct Handover {
    uint64_t present[2];  // the keys of each stage
    uint64_t in_bad_pages[2];
    // What each thread of the first warpgroup leaves for its like in the second.
    uint4 weights[tile_keys / 16][128];
    float2 rescale[128];
  };

  static constexpr int shared_bytes = 3 * Tile::bytes + sizeof(Handover);
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <bool Plain>
class LatentBlock {
  using Shape = HopperLatent;
  using Tile = Shape::Tile;
  using Keys = CachedKeys<Shape::tile_keys>;
  static constexpr int steps = Shape::tile_keys / 16;
  static constexpr int columns = mla_latent / 2;

 public:
  QC_DEVICE LatentBlock(const AttentionProblem& problem, uint8_t* shared)
      : problem_(problem), shared_(shared), first_row_(warp_index() % 4 * 16), loads_(warp_index() >= 4) {}

  QC_DEVICE void attend(const Segments<Shape::tile_keys>& segment) const {
    const QueryRows& rows = segment.rows;
    const KeyRange range = segment.keys;
    RunningSoftmax softmax;
    softmax.start(problem_, rows, first_row_, Plain);
    if (range.begin == range.end) {
      const float zeros[columns / 2] = {};
      return store(segment, softmax, zeros);
    }
    Keys coming(problem_, rows, range.begin, range.end);
    const auto load_tile = [&](int first, int stage) {
      coming.check(problem_, rows, {});
      const uint64_t present = coming.present();
      const uint64_t in_bad_pages = coming.in_bad_pages();
      if (rank() == 0) {
        handover().present[stage] = present;
        handover().in_bad_pages[stage] = in_bad_pages;
      }
      coming.loader<BF16, 16, Shape::width, Tile>(first_row_)
          .template load_latent<Plain>(cached(stage).from(first_row_), problem_.k);
      coming = Keys(problem_, rows, first + Shape::tile_keys, range.end);
    };
    __syncthreads();
    if (loads_) {
      load_tile(range.begin, 0);
    } else {
      load_queries<BF16, 16, Shape::width, Plain>(queries(), problem_, rows, first_row_);
    }
    float acc[columns / 2];
    int first = range.begin;
    int stage = 0;
    QC_ROLLED
    do {
      wait_for_all_copies();
      fence_async_proxy();
      __syncthreads();
      if (!loads_) {
        weigh(softmax, stage, {first, range.end});
      } else if (first + Shape::tile_keys < range.end) {
        load_tile(first + Shape::tile_keys, stage ^ 1);
      }
      __syncthreads();
      add_values(acc, stage, first > range.begin);
      stage ^= 1;
    } while ((first += Shape::tile_keys) < range.end);
    store(segment, softmax, acc);
  }

 private:
  QC_DEVICE static int rank() { return static_cast<int>(threadIdx.x % 128); }
  [[nodiscard]] QC_DEVICE Tile queries() const { return {shared_}; }
  [[nodiscard]] QC_DEVICE Tile cached(int stage) const { return {shared_ + (1 + stage) * Tile::bytes}; }
  [[nodiscard]] QC_DEVICE Shape::Handover& handover() const {
    return *reinterpret_cast<Shape::Handover*>(shared_ + 3 * Tile::bytes);
  }

  QC_DEVICE void weigh(RunningSoftmax& softmax, int stage, KeyRange left) const {
    float scores[Shape::tile_keys / 2];
    wgmma_fence();
    QC_UNROLL
    for (int step = 0; step < Shape::width / 16; ++step)
      wgmma(BF16{}, scores, queries().columns(step), cached(stage).columns(step), step > 0);
    wgmma_commit();
    const uint64_t present = handover().present[stage];
    if (!problem_.faults.check(handover().in_bad_pages[stage] == 0, QC_FAULT_INDEX, "block_table", 0, 0))
      softmax.spoil();
    wgmma_wait<0>();
    pin_acc(scores);
    float rescale[2];
    softmax.weigh(problem_.scoring, scores, left.begin, left.end, rescale, present);
    handover().rescale[rank()] = {rescale[0], rescale[1]};
    QC_UNROLL
    for (int step = 0; step < steps; ++step) {
      uint32_t words[4];
      acc_as_operand<BF16>(scores, step, words);
      handover().weights[step][rank()] = {words[0], words[1], words[2], words[3]};
    }
  }

  QC_DEVICE void add_values(float (&acc)[columns / 2], int stage, bool keep) const {
    const float2 rescale = handover().rescale[rank()];
    uint4 weights[steps];
    QC_UNROLL
    for (int step = 0; step < steps; ++step) weights[step] = handover().weights[step][rank()];
    if (__any_sync(~0U, rescale.x != 1 || rescale.y != 1))
      RunningSoftmax::rescale_acc(acc, {rescale.x, rescale.y});
    const Tile half{cached(stage).at(0, loads_ ? columns : 0)};
    wgmma_fence();
    QC_UNROLL
    for (int step = 0; step < steps; ++step) {
      const uint32_t words[4] = {weights[step].x, weights[step].y, weights[step].z, weights[step].w};
      wgmma(Untransposed<BF16>{}, acc, words, half.rows(step), keep || step > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin_acc(acc);
  }

  QC_DEVICE void store(const Segments<Shape::tile_keys>& segment, const RunningSoftmax& softmax,
                       const float (&acc)[columns / 2]) const {
    if (!loads_) segment.part().store_masses(softmax, first_row_);
    segment.part().store_acc(acc, first_row_, loads_ ? columns : 0);
  }

  const AttentionProblem& problem_;
  uint8_t* shared_;
  int first_row_;
  bool loads_;
};
#endif

template <bool Plain>
__global__ void __launch_bounds__(32 * HopperLatent::warps, 1)
    latent_decode_sm90(const __grid_constant__ AttentionProblem problem,
                       const __grid_constant__ DecodeSchedule schedule) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  let_next_kernel_start();
  const LatentBlock<Plain> block(problem, dynamic_shared());
  wait_for_previous_kernel();
  Segments<HopperLatent::tile_keys> segment(problem, schedule, blockIdx.x);
  while (segment.next()) block.attend(segment);
#endif
}

}  // namespace qc::serving
