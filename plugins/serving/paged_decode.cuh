// Attention for one query a sequence, which is bound by reading the cache. See decode_schedule.cuh.
//
// Each warp is a worker, and copies the next tile's bytes while it works on this one. Warps of one split keep
// in step, because their rows are neighbours and the memory is faster when they are asked for together.
#pragma once

#include "head_accumulators.cuh"

namespace qc::serving {

// Of one worker. Its head group has 8 * Halves heads.
template <int Width, KvFormat Format, int Halves>
struct PagedShape {
  static constexpr int warps = 1;
  static constexpr int most_in_block = Format == KvFormat::plain ? 4 : 8;
  static constexpr bool keeps_step = Format != KvFormat::q4_0;  // which is bound by arithmetic
  static constexpr int head_rows = 8 * Halves;
  static constexpr int tile_keys = 16;
  static constexpr int least_tiles = 2;
  static constexpr int workers_per_multiprocessor = Width > 128 ? 8 : Halves == 1 ? 16 : 12;
  static constexpr int value_width = Width;
  using Tile = CacheTile<Width, Format>;
  static constexpr int query_bytes = head_rows * SharedTile<Width>::stride;
  static constexpr int shared_bytes = query_bytes + 2 * Tile::bytes;
};

// The keys for the lower half of a warp, and the values for the upper.
QC_DEVICE View lane_cache(const AttentionProblem& problem) {
  return lane_index() < 16 ? problem.k.data : problem.v.data;
}

// Finding the first keys takes microseconds, so it is tried while the previous kernel still runs. What that
// kernel changes can only make the guess a wrong one.
template <class Tile, int Tiles>
QC_DEVICE void prefetch_tiles(const AttentionProblem& problem, const QueryRows& rows, KeyRange range) {
  const View cache = lane_cache(problem);
  PageEntry entries[Tiles];
  QC_UNROLL
  for (int i = 0; i < Tiles; ++i)
    entries[i] = problem.look_up(rows.sequence, range.begin + 16 * i + lane_index() % 16, range.end);
  QC_UNROLL
  for (const PageEntry& entry : entries) {
    const RowPlace place = problem.table.place(entry, rows.sequence.batch, rows.kv_head, {});
    if (!place.exists()) continue;
    QC_ROLLED
    for (int offset = 0; offset < Tile::row_bytes(problem.k.length); offset += 128)
      prefetch_line(cache.row(place.outer, place.inner, place.head).data + offset);
  }
}

// A worker's loop over its segments.
template <class T, int Width, KvFormat Format, int Halves, class Stages>
QC_DEVICE void decode_segments(const AttentionProblem& problem, const DecodeSchedule& schedule,
                               SharedTile<Width> q, Stages& stages) {
  const int worker = blockIdx.x * (blockDim.x / 32) + warp_index();
  prefetch_parameter(problem);
  prefetch_parameter(schedule);
  constexpr int early_tiles = Format == KvFormat::plain ? 1 : 2;  // More bytes delay the first copies.
  using Walk = Segments<16, Format == KvFormat::plain>;
  if (Walk guess(problem, schedule, worker, true); guess.next())
    prefetch_tiles<CacheTile<Width, Format>, early_tiles>(problem, guess.rows, guess.keys);
  wait_for_previous_kernel();
  Walk segment(problem, schedule, worker);
  while (segment.next()) {
    attend_to_range<T, Width, Format, Halves>(problem, segment.rows, segment.keys, q, stages,
                                              [&] { return segment.part(); });
  }
}

// Two tiles that a warp has to itself. See attend_to_range.
template <class Tile>
class OwnStages {
 public:
  QC_DEVICE OwnStages(const AttentionProblem& problem, uint8_t* memory, bool keeps_step)
      : cache_(lane_cache(problem)),
        length_(problem.k.length),
        is_aligned_(Tile::can_copy(problem.k) && Tile::can_copy(problem.v)),
        keeps_step_(keeps_step),
        coming_{memory},
        current_{memory + Tile::bytes} {}

  QC_DEVICE void fetch(bool wanted, RowPlace place) {
    const Tile done = current_;
    current_ = coming_;
    coming_ = done;
    if (wanted) {
      if (keeps_step_) __syncthreads();
      const char* own = place.exists() ? cache_.row(place.outer, place.inner, place.head).data : nullptr;
      is_aligned_ ? coming_.start_copying(own, length_) : coming_.copy_bytes(own, length_);
    }
    commit_copies();
  }

  template <class Body>
  QC_DEVICE void use(Body body) const {
    wait_for_copies<1>();
    __syncwarp();
    body(current_);
    __syncwarp();
  }

 private:
  View cache_;
  int length_;
  bool is_aligned_, keeps_step_;
  Tile coming_, current_;
};

template <class T, int Width, KvFormat Format, int Halves>
__global__ void __launch_bounds__(32 * PagedShape<Width, Format, Halves>::workers_per_multiprocessor, 1)
    paged_decode(const __grid_constant__ AttentionProblem problem,
                 const __grid_constant__ DecodeSchedule schedule) {
  using Shape = PagedShape<Width, Format, Halves>;
  using Tile = typename Shape::Tile;
  let_next_kernel_start();
  const SharedTile<Width> q{dynamic_shared() + warp_index() * Shape::shared_bytes};
  uint8_t* const tiles = q.bytes + Shape::query_bytes;
  if (problem.k.length < Width) Tile::clear(tiles, 2);
  OwnStages<Tile> stages(problem, tiles, Shape::keeps_step && schedule.has_split_blocks);
  decode_segments<T, Width, Format, Halves>(problem, schedule, q, stages);
}

}  // namespace qc::serving
