// A head group's products with tiles of 16 keys and then their 16 values, and their accumulators.
#pragma once

#include "cache_tile.cuh"
#include "decode_schedule.cuh"

namespace qc::serving {

template <class T, int Width, KvFormat Format, int Halves>
struct HeadAccumulators {
  EightRowAccumulators<Width> acc[Halves];

  template <class Tile>
  QC_DEVICE static void score(float (&scores)[1][8], SharedTile<Width> q, Tile tile) {
    add_coded_scores<T, Format, Halves>(scores[0], q, [&](int key) { return tile.row(key); });
  }

  template <class Tile>
  QC_DEVICE void add(const float (&weights)[1][8], const float (&rescale)[2], Tile tile) {
    if (__any_sync(~0U, rescale[0] != 1 || rescale[Halves - 1] != 1)) {
      QC_UNROLL
      for (int half = 0; half < Halves; ++half) acc[half].rescale(rescale[half]);
    }
    add_coded_values<T, Format>(acc, weights[0], [&](int key) { return tile.row(16 + key); });
  }

  QC_DEVICE void store(const Part& part) const {
    QC_UNROLL
    for (int half = 0; half < Halves; ++half)
      acc[half].store(
          part.rows - 8 * half, [&](int row) { return part.acc(8 * half + row); }, acc[half].usual_column);
  }
};

template <class T, int Width>
struct HeadAccumulators<T, Width, KvFormat::plain, 2> {
  using Tile = CacheTile<Width, KvFormat::plain>;

  float acc[1][Width / 2] = {};

  QC_DEVICE static void score(float (&scores)[1][8], SharedTile<Width> q, Tile tile) {
    add_row_products<T, Width>(scores, q, SwizzledTile<Width>{tile.data});
  }

  QC_DEVICE void add(const float (&weights)[1][8], const float (&rescale)[2], Tile tile) {
    RunningSoftmax::rescale_acc(acc[0], rescale);
    add_weighted_rows<T>(acc, weights, SwizzledTile<Width>{tile.data + 16 * Tile::stride});
  }

  QC_DEVICE void store(const Part& part) const { part.store_acc(acc[0]); }
};

// One warp's attention to a range of keys. `stages` fetches the next tile while it works on this one:
//
//   fetch(wanted, place)  Starts on the next tile, in which the lane's row is at that place.
//   use(body)             Calls body(tile) for the tile before that.
template <class T, int Width, KvFormat Format, int Halves, class Stages, class PartOf>
QC_DEVICE void attend_to_range(const AttentionProblem& problem, const QueryRows& rows, KeyRange range,
                               SharedTile<Width> q, Stages& stages, PartOf part_of) {
  constexpr int tile_keys = 16;
  constexpr bool is_plain = Format == KvFormat::plain;
  CachedKeys<tile_keys> keys(problem, rows, range.begin, range.end);
  load_queries<T, 8 * Halves, Width, false, is_plain>(q, problem, rows, 0);
  RunningSoftmax softmax;
  softmax.start(problem, rows, 0);
  const MaskedRows<is_plain> masked{problem, rows, 0};
  masked.start(softmax);
  HeadAccumulators<T, Width, Format, Halves> head_group;
  uint64_t present = 0;
  bool met_bad_page = false;
  QC_ROLLED
  for (int first = range.begin - tile_keys; first < range.end; first += tile_keys) {
    CachedKeys<tile_keys> next = keys;
    next.check(problem, rows, {});
    // After the check, which would otherwise wait for this too.
    keys = CachedKeys<tile_keys>(problem, rows, first + 2 * tile_keys, range.end);
    met_bad_page |= next.is_own_page_bad();
    stages.fetch(first + tile_keys < range.end, next.place());
    if (first >= range.begin) {
      stages.use([&](auto tile) {
        float scores[1][8] = {};
        head_group.score(scores, q, tile);
        float rescale[2];
        softmax.weigh(problem.scoring, scores[0], first, range.end, rescale, present, masked);
        head_group.add(scores, rescale, tile);
      });
    }
    present = next.present();
  }
  wait_for_all_copies();
  __syncwarp();
  if (__any_sync(~0U, met_bad_page)) softmax.spoil();
  const Part part = part_of();
  part.store_masses<Halves>(softmax);
  head_group.store(part);
  problem.faults.check(!met_bad_page, QC_FAULT_INDEX, "block_table", rows.sequence.batch, 0);
}

}  // namespace qc::serving
