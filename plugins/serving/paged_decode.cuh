// Attention for one query a sequence, which is bound by reading the cache. See decode_schedule.cuh.
//
// Each warp is a worker, and copies the next tile's bytes while it works on this one. Warps of one team keep
// in step, because their rows are neighbours and the memory is faster when they are asked for together.
#pragma once

#include "unit_sums.cuh"

namespace qc::serving {

// Of one worker. Its unit has 8 * Halves heads.
template <int Width, KvFormat Format, int Halves>
struct PagedShape {
  static constexpr int warps = 1;
  static constexpr int most_in_block = Format == KvFormat::plain ? 4 : 8;
  static constexpr bool keeps_step = Format != KvFormat::q4_0;  // which is bound by arithmetic
  static constexpr int unit_rows = 8 * Halves;
  static constexpr int tile_keys = 16;
  static constexpr int least_tiles = 2;
  static constexpr int workers_per_multiprocessor = Width > 128 ? 8 : Halves == 1 ? 16 : 12;
  static constexpr int value_width = Width;
  using Tile = CacheTile<Width, Format>;
  static constexpr int query_bytes = unit_rows * SharedTile<Width>::stride;
  static constexpr int shared_bytes = query_bytes + 2 * Tile::bytes;
};

// Finding the first keys takes microseconds, so it is tried while the previous kernel still runs. What that
// kernel changes can only make the guess a wrong one.
template <class Tile>
QC_DEVICE void prefetch_first_tiles(const AttentionProblem& problem, const DecodeSchedule& schedule,
                                    int worker, const View& cache) {
  constexpr int tiles = 2;
  Segments<16> segment(problem, schedule, worker, true);
  if (!segment.next()) return;
  const Sequence& sequence = segment.rows.sequence;
  PageEntry entries[tiles];
  QC_UNROLL
  for (int i = 0; i < tiles; ++i)
    entries[i] = problem.look_up(sequence, segment.keys.begin + 16 * i + lane_index() % 16, segment.keys.end);
  QC_UNROLL
  for (const PageEntry& entry : entries) {
    const RowPlace place = problem.table.place(entry, sequence.batch, segment.rows.kv_head, {});
    if (!place.exists()) continue;
    QC_ROLLED
    for (int offset = 0; offset < Tile::row_bytes(problem.k.length); offset += 128)
      prefetch_line(cache.row(place.outer, place.inner, place.head).data + offset);
  }
}

template <class T, int Width, KvFormat Format, int Halves>
__global__ void __launch_bounds__(32 * PagedShape<Width, Format, Halves>::workers_per_multiprocessor, 1)
    paged_decode(const __grid_constant__ AttentionProblem problem,
                 const __grid_constant__ DecodeSchedule schedule) {
  using Shape = PagedShape<Width, Format, Halves>;
  using Tile = typename Shape::Tile;
  constexpr int tile_keys = Shape::tile_keys;
  let_next_kernel_start();
  const SharedTile<Width> q{dynamic_shared() + warp_index() * Shape::shared_bytes};
  const bool aligned = Tile::can_copy(problem.k) && Tile::can_copy(problem.v);
  const View cache = lane_index() < tile_keys ? problem.k.data : problem.v.data;
  if (problem.k.length < Width) Tile::clear(q.bytes + Shape::query_bytes, 2);
  const int worker = blockIdx.x * (blockDim.x / 32) + warp_index();
  prefetch_parameter(problem);
  prefetch_parameter(schedule);
  prefetch_first_tiles<Tile>(problem, schedule, worker, cache);
  wait_for_previous_kernel();
  Segments<tile_keys> segment(problem, schedule, worker);
  while (segment.next()) {
    const KeyRange range = segment.keys;
    CachedKeys<tile_keys> keys(problem, segment.rows, range.begin, range.end);
    load_queries<T, Shape::unit_rows, Width>(q, problem, segment.rows, 0);
    RunningSoftmax softmax;
    softmax.start(problem, segment.rows, 0);
    UnitSums<T, Width, Format, Halves> unit;
    Tile coming{q.bytes + Shape::query_bytes};
    Tile current{coming.data + Tile::bytes};
    uint64_t present = 0;
    QC_ROLLED
    for (int first = range.begin - tile_keys; first < range.end; first += tile_keys) {
      CachedKeys<tile_keys> next = keys;
      keys = CachedKeys<tile_keys>(problem, segment.rows, first + 2 * tile_keys, range.end);
      next.check(problem, segment.rows);
      if (first + tile_keys < range.end) {
        if (Shape::keeps_step && schedule.has_team_blocks) __syncthreads();
        const RowPlace place = next.place();
        const char* own = place.exists() ? cache.row(place.outer, place.inner, place.head).data : nullptr;
        aligned ? coming.start_copying(own, problem.k.length) : coming.copy_bytes(own, problem.k.length);
      }
      commit_copies();
      if (first >= range.begin) {
        wait_for_copies<1>();
        __syncwarp();
        float scores[1][tile_keys / 2] = {};
        unit.score(scores, q, current);
        float rescale[2];
        softmax.weigh(problem.scoring, scores[0], first, range.end, rescale, present);
        unit.add(scores, rescale, current);
        __syncwarp();
      }
      present = next.present();
      const Tile done = current;
      current = coming;
      coming = done;
    }
    wait_for_all_copies();
    __syncwarp();
    segment.template store_masses<Halves>(softmax);
    unit.store(segment);
  }
}

}  // namespace qc::serving
