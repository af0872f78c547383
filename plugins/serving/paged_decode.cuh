// Attention for one query a sequence, which is bound by reading the cache. See decode_schedule.cuh.
//
// Each warp is a worker, and waits for no other. It copies the next tile's bytes while it works on this one.
#pragma once

#include "cache_tile.cuh"
#include "decode_schedule.cuh"

namespace qc::serving {

// A unit has 8 * Halves heads.
template <int Width, KvFormat Format, int Halves>
struct PagedShape {
  static constexpr int warps = Width <= 128 ? 4 : 2;
  static constexpr int workers_per_block = warps;
  static constexpr int unit_rows = 8 * Halves;
  static constexpr int tile_keys = 16;
  static constexpr int least_tiles = 2;
  static constexpr int blocks_per_multiprocessor = Halves == 1 ? 4 : 3;
  static constexpr int value_width = Width;
  using Tile = CacheTile<Width, Format>;
  static constexpr int query_bytes = unit_rows * SharedTile<Width>::stride;
  static constexpr int shared_bytes = warps * (query_bytes + 2 * Tile::bytes);
};

// A unit's products with a tile, and their sums.
template <class T, int Width, KvFormat Format, int Halves>
struct UnitSums {
  SumsOfEight<Width> sums[Halves];

  QC_DEVICE static void score(float (&scores)[1][8], SharedTile<Width> q, CacheTile<Width, Format> tile) {
    add_coded_scores<T, Format, Halves>(scores[0], q, [&](int key) { return tile.row(key); });
  }

  QC_DEVICE void add(const float (&weights)[1][8], const float (&rescale)[2], CacheTile<Width, Format> tile) {
    if (__any_sync(~0U, rescale[0] != 1 || rescale[Halves - 1] != 1)) {
      QC_UNROLL
      for (int half = 0; half < Halves; ++half) sums[half].rescale(rescale[half]);
    }
    add_coded_values<T, Format>(sums, weights[0], [&](int key) { return tile.row(16 + key); });
  }

  QC_DEVICE void store(const Segments<16>& segment) const {
    QC_UNROLL
    for (int half = 0; half < Halves; ++half)
      sums[half].store(segment.rows.count - 8 * half,
                       [&](int row) { return segment.part_sums(8 * half + row); });
  }
};

template <class T, int Width>
struct UnitSums<T, Width, KvFormat::plain, 2> {
  using Tile = CacheTile<Width, KvFormat::plain>;

  float sums[1][Width / 2] = {};

  QC_DEVICE static void score(float (&scores)[1][8], SharedTile<Width> q, Tile tile) {
    add_row_products<T, Width>(scores, q, {tile.data});
  }

  QC_DEVICE void add(const float (&weights)[1][8], const float (&rescale)[2], Tile tile) {
    RunningSoftmax::rescale_sums(sums[0], rescale);
    add_weighted_rows<T>(sums, weights, SharedTile<Width>{tile.data}.from(16));
  }

  QC_DEVICE void store(const Segments<16>& segment) const { segment.store_sums(sums[0]); }
};

template <class T, int Width, KvFormat Format, int Halves>
__global__ void __launch_bounds__(32 * PagedShape<Width, Format, Halves>::warps,
                                  PagedShape<Width, Format, Halves>::blocks_per_multiprocessor)
    paged_decode(const __grid_constant__ AttentionProblem problem,
                 const __grid_constant__ DecodeSchedule schedule) {
  using Shape = PagedShape<Width, Format, Halves>;
  using Tile = typename Shape::Tile;
  constexpr int tile_keys = Shape::tile_keys;
  TRACE(schedule, 0);
  let_next_kernel_start();
  const SharedTile<Width> q{dynamic_shared() + warp_index() * (Shape::shared_bytes / Shape::warps)};
  const bool aligned = Tile::can_copy(problem.k) && Tile::can_copy(problem.v);
  const View cache = lane_index() < tile_keys ? problem.k.data : problem.v.data;
  if (problem.k.length < Width) Tile::clear(q.bytes + Shape::query_bytes, 2);
  wait_for_previous_kernel();
  TRACE(schedule, 1);
  Segments<tile_keys> segment(problem, schedule, blockIdx.x * Shape::warps + warp_index());
  while (segment.next()) {
    const KeyRange range = segment.keys;
    TRACE(schedule, 2);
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
        const RowPlace place = next.place();
        const char* own = place.exists() ? cache.row(place.outer, place.inner, place.head).data : nullptr;
        aligned ? coming.start_copying(own, problem.k.length) : coming.copy_bytes(own, problem.k.length);
      }
      commit_copies();
      if (first < range.begin) TRACE(schedule, 3);
      if (first >= range.begin) {
        wait_for_copies<1>();
        __syncwarp();
        if (first == range.begin) TRACE(schedule, 4);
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
    TRACE(schedule, 5);
    segment.template store_masses<Halves>(softmax);
    unit.store(segment);
    TRACE(schedule, 6);
  }
}

}  // namespace qc::serving
