// paged_decode for a packed cache in which a token's heads lie side by side. The warps of a block take
// neighbouring heads, and one bulk copy fetches a token's rows for them all. That spares the instructions
// which rows at odd addresses cost. Rows that are aligned gain nothing.
#pragma once

#include <quixicore/sdk/cuda/pipeline.cuh>

#include "paged_decode.cuh"
#include "row_copies.cuh"

namespace qc::serving {

template <KvFormat Format>
struct SideBySide : PagedShape<128, Format, 1> {
  using Base = PagedShape<128, Format, 1>;
  static constexpr int width = 128;
  static constexpr int heads = 8;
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
    return planned.k.length == width && planned.group <= Base::head_rows && planned.kv_heads % heads == 0;
  }

  static bool can_copy(const StoredRows& rows) {
    const View& cache = rows.data;
    return cache.strides[2] == head_bytes &&
           (reinterpret_cast<int64_t>(cache.data) | cache.strides[0] | cache.strides[1]) % 16 == 0;
  }
};

#if __CUDA_ARCH__ >= 900
// Two tiles that a block shares. See attend_to_range.
template <class Shape>
class SharedStages {
  using Columns = typename Shape::Columns;
  static constexpr int row_bytes = Shape::heads * Shape::head_bytes;
  static_assert(row_bytes <= sizeof zero_rows);

 public:
  QC_DEVICE SharedStages(const AttentionProblem& problem, int warp)
      : cache_(lane_cache(problem)), warp_(warp) {
    if (warp == 0) coming_.init(1, 1);
  }

  QC_DEVICE void fetch(bool wanted, RowPlace place) {
    if (!wanted) return;
    const void* from = zero_rows;
    if (place.exists()) from = cache_.row(place.outer, place.inner, place.head - warp_).data;
    __syncthreads();  // All have finished with the stage.
    if (threadIdx.x == 0) coming_.full().arrive_expecting(32 * row_bytes);
    if (lane_index() / (32 / Shape::heads) == warp_) {
      copy_bulk(shared_address(stage(coming_)) + lane_index() * Columns::stride, from, row_bytes,
                coming_.full(), cache_policy(Reuse::none));
    }
    __syncwarp();
    coming_.advance();
  }

  template <class Body>
  QC_DEVICE void use(Body body) {
    wait_for_all_copies();
    __syncwarp();
    current_.wait_full();
    body(Columns{stage(current_) + warp_ * Shape::head_bytes});
    current_.advance();
  }

 private:
  QC_DEVICE uint8_t* stage(const Ring& ring) const {
    return shared_ + Shape::barrier_bytes + ring.stage() * Shape::stage_bytes;
  }

  View cache_;
  int warp_;
  uint8_t* shared_ = dynamic_shared();
  Ring coming_{shared_address(shared_), 2};
  Ring current_ = coming_;
};
#endif

template <class T, KvFormat Format>
__global__ void __launch_bounds__(32 * SideBySide<Format>::workers_per_multiprocessor, 1)
    paged_decode_sm90(const __grid_constant__ AttentionProblem problem,
                      const __grid_constant__ DecodeSchedule schedule) {
#if __CUDA_ARCH__ >= 900
  using Shape = SideBySide<Format>;
  let_next_kernel_start();
  const int warp = warp_index();
  const SharedTile<Shape::width> q{dynamic_shared() + Shape::queries_offset + warp * Shape::query_bytes};
  SharedStages<Shape> stages(problem, warp);
  decode_segments<T, Shape::width, Format, 1>(problem, schedule, q, stages);
#endif
}

}  // namespace qc::serving
