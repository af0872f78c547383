// MLA decoding by mma.sync, for 16 heads at a time. See decode_schedule.cuh.
//
// A block is a worker, since a warp's registers hold only a quarter of the outputs. Each warp takes a quarter
// of the columns, first of the scores' products and then of the values.
#pragma once

#include "decode_schedule.cuh"

namespace qc::serving {

template <int TileKeys>
struct LatentQuarters {
  static constexpr int width = mla_latent + mla_rotary;
  static constexpr int warps = 4;
  static constexpr int most_in_block = 1;
  static constexpr int head_rows = 16;
  static constexpr int tile_keys = TileKeys;
  static constexpr int least_tiles = 64 / tile_keys;
  static constexpr int workers_per_multiprocessor = 2;
  static constexpr int value_width = mla_latent;
  static constexpr int stages = 3;

  // Of a warp.
  static constexpr int depth = width / warps, columns = mla_latent / warps, loaded_rows = tile_keys / warps;
};

struct AmpereLatent : LatentQuarters<16> {
  static constexpr int tile_bytes = (head_rows + stages * tile_keys) * SharedTile<width>::stride;
  static constexpr int shared_bytes = tile_bytes + warps * head_rows * tile_keys * 4;
};

// One warp's share of a segment of a cache in any format, which is bf16 in shared memory.
template <bool Plain>
class DecodedQuarter {
 public:
  using Shape = AmpereLatent;

  QC_DEVICE DecodedQuarter(const AttentionProblem& problem, const QueryRows& rows, uint8_t* memory, int warp)
      : problem_(problem), q_{memory}, warp_(warp) {
    load_queries<BF16, Shape::loaded_rows, Shape::width, Plain>(q_, problem, rows, warp * Shape::loaded_rows);
  }

  QC_DEVICE void start(const QueryRows& rows) { softmax_.start(problem_, rows, 0, Plain); }

  QC_DEVICE void load(int stage, const CachedKeys<Shape::tile_keys>& keys) const {
    keys.template loader<BF16, Shape::loaded_rows, Shape::width>(warp_ * Shape::loaded_rows)
        .template load_latent<Plain>(tile(stage).from(warp_ * Shape::loaded_rows), problem_.k);
  }

  QC_DEVICE void attend(int stage, KeyRange left, uint32_t present) {
    const int column = warp_ * Shape::depth;
    float scores[1][count] = {};
    add_row_products<BF16, Shape::depth>(scores, q_.from(0, column), tile(stage).from(0, column));
    add_across_warps(scores[0]);
    float rescale[2];
    softmax_.weigh(problem_.scoring, scores[0], left.begin, left.end, rescale, present);
    RunningSoftmax::rescale_acc(acc_[0], rescale);
    add_weighted_rows<BF16>(acc_, scores, tile(stage).from(0, warp_ * Shape::columns));
  }

  QC_DEVICE void store(const Part& part, bool is_spoilt) {
    if (is_spoilt) softmax_.spoil();
    if (warp_ == 0) part.store_masses(softmax_);
    part.store_acc(acc_[0], 0, warp_ * Shape::columns);
  }

 private:
  static constexpr int count = Shape::tile_keys / 2;

  [[nodiscard]] QC_DEVICE SharedTile<Shape::width> tile(int stage) const {
    return q_.from(Shape::head_rows + stage * Shape::tile_keys);
  }

  // Leaves every warp with the sum of all warps' scores.
  QC_DEVICE void add_across_warps(float (&scores)[count]) const {
    float* const exchange = reinterpret_cast<float*>(q_.bytes + Shape::tile_bytes) + lane_index();
    QC_UNROLL
    for (int e = 0; e < count; ++e) exchange[(warp_ * count + e) * 32] = scores[e];
    __syncthreads();
    QC_UNROLL
    for (int e = 0; e < count; ++e) {
      scores[e] = 0;
      QC_UNROLL
      for (int other = 0; other < Shape::warps; ++other) scores[e] += exchange[(other * count + e) * 32];
    }
  }

  const AttentionProblem& problem_;
  SharedTile<Shape::width> q_;
  int warp_;
  RunningSoftmax softmax_{};
  float acc_[1][Shape::columns / 2] = {};
};

template <class Quarter>
__global__ void __launch_bounds__(32 * Quarter::Shape::warps, Quarter::Shape::workers_per_multiprocessor)
    latent_decode_sm80(const __grid_constant__ AttentionProblem problem,
                       const __grid_constant__ DecodeSchedule schedule) {
  constexpr int tile_keys = Quarter::Shape::tile_keys, stages = Quarter::Shape::stages;
  let_next_kernel_start();
  const int warp = warp_index();
  uint8_t* const memory = dynamic_shared();
  prefetch_parameter(problem);
  prefetch_parameter(schedule);
  wait_for_previous_kernel();
  Segments<tile_keys> segment(problem, schedule, blockIdx.x);
  while (segment.next()) {
    const KeyRange range = segment.keys;
    const int tiles = ceil_div(range.end - range.begin, tile_keys);
    const auto look_up = [&](int tile) {
      return CachedKeys<tile_keys>(problem, segment.rows, range.begin + tile * tile_keys, range.end);
    };
    CachedKeys<tile_keys> coming = look_up(0);
    __syncthreads();
    Quarter quarter(problem, segment.rows, memory, warp);
    uint32_t present[stages] = {};  // the newest last
    bool met_bad_page = false;
    QC_ROLLED
    for (int loaded = 0, tile = 1 - stages; tile < tiles; ++loaded, ++tile) {
      wait_for_copies<stages - 2>();
      __syncthreads();
      CachedKeys<tile_keys> next = coming;
      next.check(problem, segment.rows, problem.faults);
      met_bad_page |= next.place().is_bad();
      QC_UNROLL
      for (int i = 1; i < stages; ++i) present[i - 1] = present[i];
      present[stages - 1] = static_cast<uint32_t>(next.present());
      if (loaded < tiles) quarter.load(loaded % stages, next);
      commit_copies();
      coming = look_up(loaded + 1);  // After all uses of the last, which would otherwise wait for this too.
      if (tile == -1) quarter.start(segment.rows);  // while the first tiles are on their way
      if (tile >= 0) quarter.attend(tile % stages, {range.begin + tile * tile_keys, range.end}, present[0]);
    }
    wait_for_all_copies();
    quarter.store(segment.part(), __any_sync(~0U, met_bad_page));
  }
}

}  // namespace qc::serving
