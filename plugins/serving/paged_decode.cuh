// Attention for one query a sequence, which is bound by reading the cache. See decode_schedule.cuh.
#pragma once

#include "decode_schedule.cuh"

namespace qc::serving {

template <int Width>
struct PagedShape {
  static constexpr int warps = 4;
  static constexpr int workers_per_block = warps;
  static constexpr int unit_rows = 16;
  static constexpr int tile_keys = 16;
  static constexpr int least_tiles = 4;
  static constexpr int blocks_per_multiprocessor = Width <= 128 ? 3 : 2;
  static constexpr int value_width = Width;
  static constexpr int worker_rows = unit_rows + 2 * tile_keys;
  static constexpr int shared_bytes = warps * worker_rows * SharedTile<Width>::stride;
};

// Each warp is a worker, and waits for no other.
template <class T, int Width>
__global__ void __launch_bounds__(32 * PagedShape<Width>::warps, PagedShape<Width>::blocks_per_multiprocessor)
    paged_decode(const __grid_constant__ AttentionProblem problem,
                 const __grid_constant__ DecodeSchedule schedule) {
  using Shape = PagedShape<Width>;
  constexpr int unit_rows = Shape::unit_rows;
  constexpr int tile_keys = Shape::tile_keys;
  let_next_kernel_start();
  const SharedTile<Width> q = SharedTile<Width>{dynamic_shared()}.from(warp_index() * Shape::worker_rows);
  const SharedTile<Width> k = q.from(unit_rows);
  const SharedTile<Width> v = k.from(tile_keys);
  wait_for_previous_kernel();
  Segments<tile_keys> segment(problem, schedule, blockIdx.x * Shape::warps + warp_index());
  while (segment.next()) {
    const KeyRange range = segment.keys;
    const auto start_loading = [&](const CachedKeys<tile_keys>& keys, SharedTile<Width> tile,
                                   const StoredRows& rows) {
      __syncwarp();
      keys.template load<T, tile_keys>(tile, rows, 0);
    };
    const auto finish_loading = [] {
      wait_for_all_copies();
      __syncwarp();
    };
    __syncwarp();
    load_queries<T, unit_rows>(q, problem, problem.q, segment.rows, 0);
    RunningSoftmax softmax;
    softmax.start(problem, segment.rows, 0);
    float sums[1][Width / 2] = {};
    CachedKeys<tile_keys> keys(problem, segment.rows, range.begin, range.end);
    CachedKeys<tile_keys> coming(problem, segment.rows, range.begin + tile_keys, range.end);
    QC_ROLLED
    for (int first = range.begin; first < range.end; first += tile_keys) {
      if (schedule.knob & 1) coming.prefetch(problem);
      start_loading(keys, k, problem.k);
      start_loading(keys, v, problem.v);
      const uint64_t present = keys.present();
      keys = coming;
      coming = CachedKeys<tile_keys>(problem, segment.rows, first + 2 * tile_keys, range.end);
      finish_loading();
      float scores[1][tile_keys / 2] = {};
      add_row_products<T, Width>(scores, q, k);
      float rescale[2];
      softmax.weigh(problem.scoring, scores[0], first, range.end, rescale, present);
      if (__any_sync(~0U, rescale[0] != 1 || rescale[1] != 1)) RunningSoftmax::rescale_sums(sums[0], rescale);
      add_weighted_rows<T>(sums, scores, v);
    }
    finish_loading();
    segment.template store<T>(softmax, sums[0]);
  }
}

}  // namespace qc::serving
