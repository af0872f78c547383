// MLA decoding by mma.sync, for 16 heads at a time. See decode_schedule.cuh.
#pragma once

#include "decode_schedule.cuh"

namespace qc::serving {

struct AmpereLatent {
  static constexpr int width = mla_latent + mla_rotary;
  static constexpr int warps = 4;
  static constexpr int most_in_block = 1;
  static constexpr int head_rows = 16;
  static constexpr int tile_keys = 16;
  static constexpr int least_tiles = 4;
  static constexpr int workers_per_multiprocessor = 2;
  static constexpr int value_width = mla_latent;
  static constexpr int stages = 3;
  static constexpr int tile_bytes = (head_rows + stages * tile_keys) * SharedTile<width>::stride;
  static constexpr int shared_bytes = tile_bytes + warps * head_rows * tile_keys * 4;
};

// Leaves every warp with the sum of all warps' scores.
template <int Count>
QC_DEVICE void add_across_warps(float (&scores)[Count], float* exchange, int warp) {
  QC_UNROLL
  for (int e = 0; e < Count; ++e) exchange[(warp * Count + e) * 32 + lane_index()] = scores[e];
  __syncthreads();
  QC_UNROLL
  for (int e = 0; e < Count; ++e) {
    scores[e] = 0;
    QC_UNROLL
    for (int other = 0; other < AmpereLatent::warps; ++other)
      scores[e] += exchange[(other * Count + e) * 32 + lane_index()];
  }
}

// A block is a worker, since a warp's registers hold only a quarter of the outputs. Each warp takes a quarter
// of the columns, first of the scores' products and then of the values.
template <bool Plain>
__global__ void __launch_bounds__(32 * AmpereLatent::warps, AmpereLatent::workers_per_multiprocessor)
    latent_decode_sm80(const __grid_constant__ AttentionProblem problem,
                       const __grid_constant__ DecodeSchedule schedule) {
  using Shape = AmpereLatent;
  constexpr int tile_keys = Shape::tile_keys;
  constexpr int depth = Shape::width / Shape::warps;
  constexpr int columns = mla_latent / Shape::warps;
  constexpr int warp_rows = tile_keys / Shape::warps;
  let_next_kernel_start();
  const int warp = warp_index();
  const SharedTile<Shape::width> q{dynamic_shared()};
  const auto stage = [&](int tile) { return q.from(Shape::head_rows + tile % Shape::stages * tile_keys); };
  wait_for_previous_kernel();
  Segments<tile_keys> segment(problem, schedule, blockIdx.x);
  while (segment.next()) {
    const KeyRange range = segment.keys;
    const int tiles = ceil_div(range.end - range.begin, tile_keys);
    const auto look_up = [&](int tile) {
      return CachedKeys<tile_keys>(problem, segment.rows, range.begin + tile * tile_keys, range.end);
    };
    __syncthreads();
    load_queries<BF16, warp_rows, Shape::width, Plain>(q, problem, segment.rows, warp * warp_rows);
    RunningSoftmax softmax;
    softmax.start(problem, segment.rows, 0, Plain);
    float acc[1][columns / 2] = {};
    CachedKeys<tile_keys> coming = look_up(0);
    uint64_t present = 0;  // 16 bits for each stage, the newest highest
    bool met_bad_page = false;
    QC_ROLLED
    for (int loaded = 0, tile = 1 - Shape::stages; tile < tiles; ++loaded, ++tile) {
      wait_for_copies<Shape::stages - 2>();
      __syncthreads();
      CachedKeys<tile_keys> next = coming;
      coming = look_up(loaded + 1);
      next.check(problem, segment.rows, problem.faults);
      met_bad_page |= next.place().is_bad();
      if (loaded < tiles) {
        next.loader<BF16, warp_rows, Shape::width>(warp * warp_rows)
            .template load_latent<Plain>(stage(loaded).from(warp * warp_rows), problem.k);
      }
      commit_copies();
      present = present >> tile_keys | next.present() << (Shape::stages - 1) * tile_keys;
      if (tile < 0) continue;
      float scores[1][tile_keys / 2] = {};
      add_row_products<BF16, depth>(scores, q.from(0, warp * depth), stage(tile).from(0, warp * depth));
      add_across_warps(scores[0], reinterpret_cast<float*>(q.bytes + Shape::tile_bytes), warp);
      float rescale[2];
      softmax.weigh(problem.scoring, scores[0], range.begin + tile * tile_keys, range.end, rescale, present);
      RunningSoftmax::rescale_acc(acc[0], rescale);
      add_weighted_rows<BF16>(acc, scores, stage(tile).from(0, warp * columns));
    }
    wait_for_all_copies();
    if (__any_sync(~0U, met_bad_page)) softmax.spoil();
    if (warp == 0) segment.part().store_masses(softmax);
    segment.part().store_acc(acc[0], 0, warp * columns);
  }
}

}  // namespace qc::serving
