// Which tiles of queries a block of Hopper's forward kernel takes, and how they reach a consumer.
#pragma once

#include <kernels/attention/forward_layout_sm90.cuh>
#include <kernels/attention/gather_rows.cuh>
#include <kernels/attention/key_tiles.cuh>

namespace qc::kernels {

struct ForwardWork {
  int32_t parts;
  // Under a mask, which is usually causal, a part is a late tile and an early one. So all cost the same.
  int32_t tiles_per_part;

  // By a warp. Calls body(QueryTile) for this block's tiles.
  template <int Rows, bool MayBeMasked, class Body>
  QC_DEVICE void for_each_tile(const AttentionProblem& problem, Body body) const {
    const bool is_paired = tiles_per_part == 2;
    QC_ROLLED
    for (int number = blockIdx.x; number < parts; number += gridDim.x) {
      const PartOfHead part(problem, problem.group, tiles_per_part * Rows, number);
      const int all_rows = part.sequence.queries.count * problem.group, tiles = ceil_div(all_rows, Rows);
      const int late = tiles - 1 - part.index;
      const int least = is_paired ? part.index : 0;
      if (part.index < 0 || late < least) continue;
      QC_ROLLED
      for (int tile = late;; tile = least) {
        // The tile that is not full is the first, which sees the fewest keys.
        const int end = all_rows - (tiles - 1 - tile) * Rows;
        const QueryRows rows{part.sequence, part.kv_head, larger(end - Rows, 0), smaller(end, Rows)};
        body(QueryTile{rows, uniform_range(MaskedRows<MayBeMasked>{problem, rows, 0}.keys())});
        if (!is_paired || tile == least) break;
      }
    }
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// From one producer warp to one consumer, which so never waits for global memory or works out a schedule.
template <class Shape>
class QueryQueue {
 public:
  QC_DEVICE QueryQueue(typename Shape::Shared& shared, int consumer)
      : shared_(shared),
        consumer_(consumer),
        ring_(shared_address(shared.query_barriers[consumer]), Shape::query_stages) {}

  QC_DEVICE void init() const { ring_.init(releasing_lanes, 4); }

  template <class T, bool Plain, bool MayBeF32>
  QC_DEVICE void put(const AttentionProblem& problem, const QueryTile& tile) {
    const auto own_row = [&](int first) -> const char* {
      const RowPlace place = tile.rows.place(problem, 64 * consumer_ + first + lane_index());
      return place.exists() ? problem.q.row(place).data : nullptr;
    };
    const bool is_f32 = MayBeF32 && problem.q.data.dtype == QC_F32;
    // Such a stage is free only just before its next queries are wanted, and few loads of f32 are in flight
    // at once. Both need the rows in L2.
    if (is_f32 || (!Shape::holds_queries && Shape::query_stages == 1)) {
      QC_ROLLED
      for (int first = 0; first < 64; first += 32) {
        const char* row = own_row(first);
        QC_ROLLED
        for (int at = 0; row != nullptr && at < problem.q.length * (is_f32 ? 4 : 2); at += 128)
          prefetch_line(row + at);
      }
    }
    ring_.wait_empty();
    if (lane_index() == 0) slot() = tile;
    QC_ROLLED
    for (int first = 0; first < 64; first += 32) {
      const auto part = queries().from(first);
      const char* own = own_row(first);
      const GatheredRows rows{own, __ballot_sync(~0U, own != nullptr)};
      is_f32 ? round_rows<T>(part, rows, problem.q.length) : rows.copy_to<Plain>(part, problem.q.length);
    }
    wait_for_all_copies();
    publish(ring_);
    next_slot();
  }

  QC_DEVICE void close() {
    ring_.wait_empty();
    if (lane_index() == 0) slot().rows.count = 0;
    publish(ring_);
  }

  // It has no rows once the queue is closed, and lasts until the next is taken.
  [[nodiscard]] QC_DEVICE const QueryTile& take() {
    ring_.wait_full();
    const QueryTile& tile = slot();
    next_slot();
    return tile;
  }

  [[nodiscard]] QC_DEVICE typename Shape::Queries queries() const {
    return {shared_.queries[consumer_][ring_.stage()]};
  }

  QC_DEVICE void release_queries() {
    ring_.release();
    ring_.advance();
  }

 private:
  [[nodiscard]] QC_DEVICE QueryTile& slot() const { return shared_.tiles[consumer_][slot_]; }
  QC_DEVICE void next_slot() { slot_ = slot_ + 1 < Shape::tile_slots ? slot_ + 1 : 0; }

  template <class T>
  QC_DEVICE static void round_rows(typename Shape::Queries tile, GatheredRows rows, int length) {
    QC_ROLLED
    for (int first = 0; first < Shape::key_width; first += 32) {
      const int column = first + lane_index() % 8 * 4;
      float4 quads[8];
      rows.for_each([&](int i, const char* from, bool is_present) {
        quads[i] =
            is_present && column < length ? reinterpret_cast<const float4*>(from)[column / 4] : float4{};
      });
      QC_UNROLL
      for (int i = 0; i < 8; ++i)
        *reinterpret_cast<uint2*>(tile.from(lane_index() / 8 * 8).at(i, column)) = pack_quad<T>(quads[i]);
    }
  }

  typename Shape::Shared& shared_;
  int consumer_;
  Ring ring_;
  int slot_ = 0;
};
#endif

}  // namespace qc::kernels
