// paged_decode for a packed cache in which a token's heads lie side by side. The warps of a block take
// neighbouring heads, and one bulk copy fetches a token's rows for them all. That spares the instructions
// which rows at odd addresses cost. Rows that are aligned gain nothing.
#pragma once

#include <quixicore/sdk/cuda/pipeline.cuh>

#include "paged_decode.cuh"

namespace qc::serving {

template <KvFormat Format>
struct SideBySide : PagedShape<128, Format, 1> {
  using Base = PagedShape<128, Format, 1>;
  static constexpr int width = 128;
  static constexpr int heads = Format == KvFormat::q4_0 ? 4 : 8;
  static constexpr int least_in_block = heads;
  static constexpr int most_in_block = heads;
  static constexpr int head_bytes = Base::Tile::row_bytes(width);

  // One head's columns of a stage.
  struct Columns {
    static constexpr int stride = 16 * (heads * head_bytes / 16 | 1);  // against bank conflicts
    const uint8_t* data;

    [[nodiscard]] QC_DEVICE const uint8_t* row(int number) const { return data + number * stride; }
  };

  // Shared memory: | barriers | two stages | each warp's queries |
  static constexpr int barrier_bytes = 128;
  static constexpr int stage_bytes = 32 * Columns::stride;
  static constexpr int queries_offset = barrier_bytes + 2 * stage_bytes;
  static constexpr int shared_bytes = queries_offset / heads + Base::query_bytes;

  static bool suits(const AttentionProblem& planned) {
    return planned.k.length == width && planned.group <= Base::unit_rows && planned.kv_heads % heads == 0;
  }

  static bool can_copy(const StoredRows& rows) {
    const View& cache = rows.data;
    return cache.strides[2] == head_bytes &&
           (reinterpret_cast<int64_t>(cache.data) | cache.strides[0] | cache.strides[1]) % 16 == 0;
  }
};

// What is copied in place of a row that is absent.
alignas(16) __device__ const uint8_t zero_rows[1088] = {};

template <class T, KvFormat Format>
__global__ void __launch_bounds__(32 * SideBySide<Format>::workers_per_multiprocessor, 1)
    paged_decode_sm90(const __grid_constant__ AttentionProblem problem,
                      const __grid_constant__ DecodeSchedule schedule) {
#if __CUDA_ARCH__ >= 900
  using Shape = SideBySide<Format>;
  using Columns = typename Shape::Columns;
  constexpr int tile_keys = Shape::tile_keys;
  constexpr int row_bytes = Shape::heads * Shape::head_bytes;
  static_assert(row_bytes <= sizeof zero_rows);
  let_next_kernel_start();
  const int warp = warp_index();
  uint8_t* const shared = dynamic_shared();
  const SharedTile<Shape::width> q{shared + Shape::queries_offset + warp * Shape::query_bytes};
  const auto stage = [&](const Ring& ring) {
    return shared + Shape::barrier_bytes + ring.stage() * Shape::stage_bytes;
  };
  Ring coming(shared_address(shared), 2);
  Ring current = coming;
  if (warp == 0) coming.init(1, 1);
  const View cache = lane_index() < tile_keys ? problem.k.data : problem.v.data;
  const int worker = blockIdx.x * Shape::heads + warp;
  prefetch_parameter(problem);
  prefetch_parameter(schedule);
  prefetch_first_tiles<typename Shape::Tile>(problem, schedule, worker, cache);
  wait_for_previous_kernel();
  Segments<tile_keys> segment(problem, schedule, worker);
  while (segment.next()) {
    const KeyRange range = segment.keys;
    CachedKeys<tile_keys> keys(problem, segment.rows, range.begin, range.end);
    load_queries<T, Shape::unit_rows, Shape::width>(q, problem, segment.rows, 0);
    RunningSoftmax softmax;
    softmax.start(problem, segment.rows, 0);
    UnitSums<T, Shape::width, Format, 1> unit;
    uint64_t present = 0;
    QC_ROLLED
    for (int first = range.begin - tile_keys; first < range.end; first += tile_keys) {
      CachedKeys<tile_keys> next = keys;
      keys = CachedKeys<tile_keys>(problem, segment.rows, first + 2 * tile_keys, range.end);
      next.check(problem, segment.rows);
      if (first + tile_keys < range.end) {
        const RowPlace place = next.place();
        const void* from = zero_rows;
        if (place.exists()) from = cache.row(place.outer, place.inner, place.head - warp).data;
        __syncthreads();  // All have finished with the stage.
        if (threadIdx.x == 0) coming.full().arrive_expecting(32 * row_bytes);
        if (lane_index() / (32 / Shape::heads) == warp) {
          copy_bulk(shared_address(stage(coming)) + lane_index() * Columns::stride, from, row_bytes,
                    coming.full(), cache_policy(Reuse::none));
        }
        __syncwarp();
        coming.advance();
      }
      if (first >= range.begin) {
        wait_for_all_copies();
        __syncwarp();
        current.wait_full();
        const Columns tile{stage(current) + warp * Shape::head_bytes};
        float scores[1][tile_keys / 2] = {};
        unit.score(scores, q, tile);
        float rescale[2];
        softmax.weigh(problem.scoring, scores[0], first, range.end, rescale, present);
        unit.add(scores, rescale, tile);
        current.advance();
      }
      present = next.present();
    }
    __syncwarp();
    segment.template store_masses<1>(softmax);
    unit.store(segment);
  }
#endif
}

}  // namespace qc::serving
