// A unit's products with a tile of 16 keys and then their 16 values, and their sums.
#pragma once

#include "cache_tile.cuh"
#include "decode_schedule.cuh"

namespace qc::serving {

template <class T, int Width, KvFormat Format, int Halves>
struct UnitSums {
  SumsOfEight<Width> sums[Halves];

  template <class Tile>
  QC_DEVICE static void score(float (&scores)[1][8], SharedTile<Width> q, Tile tile) {
    add_coded_scores<T, Format, Halves>(scores[0], q, [&](int key) { return tile.row(key); });
  }

  template <class Tile>
  QC_DEVICE void add(const float (&weights)[1][8], const float (&rescale)[2], Tile tile) {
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

}  // namespace qc::serving
