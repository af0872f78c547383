// Attention for one query a sequence, which is bound by reading the cache. See decode_schedule.cuh.
//
// Each warp is a worker, and waits for no other. It copies the next tile's bytes while it works on this one.
#pragma once

#include "coded_rows.cuh"
#include "decode_schedule.cuh"

namespace qc::serving {

// 16 keys and then their 16 values, in shared memory. Lane i answers for row i.
template <int Width, KvFormat Format>
struct CacheTile {
  // Packed rows start anywhere, so the aligned pieces that cover them are copied.
  static constexpr bool is_packed = CodedBlock<Format>::has_scale;

  QC_HD static constexpr int row_bytes(int length) {
    if (is_packed) return length / kv_block_length * CodedBlock<Format>::bytes;
    return Format == KvFormat::plain ? 2 * length : length;
  }

  static constexpr int pieces = row_bytes(Width) / 16 + (is_packed ? 2 : 0);
  static constexpr int stride = 16 * (pieces | 1);  // against bank conflicts
  static constexpr int bytes = 32 * stride;

  uint8_t* data;
  int skipped = 0;  // bytes before the lane's row

  QC_DEVICE static bool can_copy(const StoredRows& rows) {
    const int64_t strides = rows.data.strides[0] | rows.data.strides[1] | rows.data.strides[2];
    return reinterpret_cast<uintptr_t>(rows.data.data) % 16 == 0 &&
           (strides | row_bytes(rows.length)) % (is_packed ? 2 : 16) == 0;
  }

  // No copy writes the columns past a short head.
  QC_DEVICE static void clear(uint8_t* first, int tiles) {
    QC_ROLLED
    for (int i = lane_index(); i < tiles * bytes / 16; i += 32) reinterpret_cast<uint4*>(first)[i] = {};
    __syncwarp();
  }

  // `own` is the lane's row, or null for zeros. Eight lanes share a row's whole pieces.
  QC_DEVICE void start_copying(const char* own, int length) {
    const int whole = row_bytes(length) / 16;
    const uint32_t present = __ballot_sync(~0U, own != nullptr) >> lane_index() / 8;
    skipped = is_packed ? static_cast<int>(reinterpret_cast<uintptr_t>(own) % 16) : 0;
    const uint32_t to = shared_address(data) + lane_index() / 8 * stride + lane_index() % 8 * 16;
    QC_UNROLL
    for (int row = 0; row < 32; row += 4) {
      const char* from = pointer_of_lane(own - skipped, row + lane_index() / 8) + lane_index() % 8 * 16;
      QC_UNROLL
      for (int piece = 0; piece < row_bytes(Width) / 16; piece += 8) {
        if (piece + lane_index() % 8 < whole)
          stream_async(to + row * stride + 16 * piece, from + 16 * piece, (present >> row & 1) != 0 ? 16 : 0);
      }
    }
    QC_UNROLL
    for (int i = 0; i < (is_packed ? 2 : 0); ++i) {
      const int offset = 16 * (whole + i);
      stream_async(shared_address(data) + lane_index() * stride + offset, own - skipped + offset,
                   own != nullptr ? clamped(skipped + row_bytes(length) - offset, 0, 16) : 0);
    }
  }

  QC_DEVICE void copy_bytes(const char* own, int length) {
    QC_ROLLED
    for (int i = 0; i < row_bytes(Width); ++i)
      data[lane_index() * stride + i] = own != nullptr && i < row_bytes(length) ? own[i] : 0;
    skipped = 0;
  }

  // By every lane.
  [[nodiscard]] QC_DEVICE const uint8_t* row(int number) const {
    return data + number * stride + (is_packed ? __shfl_sync(~0U, skipped, number) : 0);
  }
};

template <int Width, KvFormat Format>
struct PagedShape {
  static constexpr int warps = Width <= 128 ? 4 : 2;
  static constexpr int workers_per_block = warps;
  static constexpr int unit_rows = 16;
  static constexpr int tile_keys = 16;
  static constexpr int least_tiles = 2;
  static constexpr int blocks_per_multiprocessor = 3;
  static constexpr int value_width = Width;
  using Tile = CacheTile<Width, Format>;
  static constexpr int query_bytes = unit_rows * SharedTile<Width>::stride;
  static constexpr int shared_bytes = warps * (query_bytes + 2 * Tile::bytes);
};

template <class T, int Width, KvFormat Format>
QC_DEVICE void attend_to_tile(const Scoring& scoring, SharedTile<Width> q, CacheTile<Width, Format> tile,
                              KeyRange left, uint64_t present, RunningSoftmax& softmax,
                              float (&sums)[1][Width / 2]) {
  const SharedTile<Width> plain{tile.data};
  float scores[1][8] = {};
  if constexpr (Format == KvFormat::plain) {
    add_row_products<T, Width>(scores, q, plain);
  } else {
    add_coded_scores<T, Format>(scores[0], q, [&](int key) { return tile.row(key); });
  }
  float rescale[2];
  softmax.weigh(scoring, scores[0], left.begin, left.end, rescale, present);
  // Seldom needed. As a loop, it stays a branch; ptxas would predicate all of an `if`.
  QC_ROLLED
  for (int once = __any_sync(~0U, rescale[0] != 1 || rescale[1] != 1); once > 0; --once)
    RunningSoftmax::rescale_sums(sums[0], rescale);
  if constexpr (Format == KvFormat::plain) {
    add_weighted_rows<T>(sums, scores, plain.from(16));
  } else {
    add_coded_values<T, Format>(sums[0], scores[0], [&](int key) { return tile.row(16 + key); });
  }
}

template <class T, int Width, KvFormat Format>
__global__ void __launch_bounds__(32 * PagedShape<Width, Format>::warps,
                                  PagedShape<Width, Format>::blocks_per_multiprocessor)
    paged_decode(const __grid_constant__ AttentionProblem problem,
                 const __grid_constant__ DecodeSchedule schedule) {
  using Shape = PagedShape<Width, Format>;
  using Tile = typename Shape::Tile;
  constexpr int tile_keys = Shape::tile_keys;
  let_next_kernel_start();
  const SharedTile<Width> q{dynamic_shared() + warp_index() * (Shape::shared_bytes / Shape::warps)};
  const bool aligned = Tile::can_copy(problem.k) && Tile::can_copy(problem.v);
  const View cache = lane_index() < tile_keys ? problem.k.data : problem.v.data;
  if (problem.k.length < Width) Tile::clear(q.bytes + Shape::query_bytes, 2);
  wait_for_previous_kernel();
  Segments<tile_keys> segment(problem, schedule, blockIdx.x * Shape::warps + warp_index());
  while (segment.next()) {
    const KeyRange range = segment.keys;
    CachedKeys<tile_keys> keys(problem, segment.rows, range.begin, range.end);
    load_queries<T, Shape::unit_rows, Width>(q, problem, segment.rows, 0);
    RunningSoftmax softmax;
    softmax.start(problem, segment.rows, 0);
    float sums[1][Width / 2] = {};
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
      if (first >= range.begin) {
        wait_for_copies<1>();
        __syncwarp();
        attend_to_tile<T>(problem.scoring, q, current, {first, range.end}, present, softmax, sums);
        __syncwarp();
      }
      present = next.present();
      const Tile done = current;
      current = coming;
      coming = done;
    }
    wait_for_all_copies();
    __syncwarp();
    if constexpr (Format == KvFormat::plain) {
      segment.store(softmax, sums[0]);
    } else {
      segment.store_rows(softmax, 0, [&](int half, float* to, float factor) {
        store_coded_sums(sums[0], half, to, factor);
      });
    }
  }
}

}  // namespace qc::serving
