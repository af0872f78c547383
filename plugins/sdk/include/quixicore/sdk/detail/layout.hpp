// The canonical and the prepared layout of a format.
//
// Prepared weights are panels of 32 rows. A panel is a run of units along K, and a unit holds two tiles of
// 16 rows by 128 columns (256 for formats with such blocks):
//
//   panel: | unit 0: tile 0, tile 1 | unit 1: tile 0, tile 1 | ...
//   tile:  | codes of slab 0 | codes of slab 1, if any | side bytes of row 0, row 1, ... row 15 |
//
// A slab is 128 columns; packings.hpp arranges its codes. Side bytes are a block's bytes outside the run of
// its codes, unchanged, and then its spare entries. Padding is zeros.
#pragma once

#include <quixicore/sdk/detail/decoding.hpp>

namespace qc::sdk::detail {

inline constexpr uint32_t prepared_layout_tag = 1;
inline constexpr int panel_rows = 32;

// A format's sizes as plain values, for the code that all formats share.
struct Geometry {
  int block_rows;
  int block_length;
  int block_bytes;
  int unit_length;
  int unit_bytes;  // of both tiles
  int slab_bytes;  // the codes of one tile
  DecoderBytes decoder;

  [[nodiscard]] QC_HD constexpr int slabs_per_unit() const { return unit_length / slab_length; }
  [[nodiscard]] QC_HD int64_t units(int64_t cols) const { return ceil_div<int64_t>(cols, unit_length); }
  [[nodiscard]] QC_HD int64_t blocks(int64_t rows, int64_t cols) const {
    return rows / block_rows * (cols / block_length);
  }
  // Of the canonical block that holds this weight.
  [[nodiscard]] QC_HD int64_t block_offset(int64_t row, int64_t column, int64_t cols) const {
    return (blocks(row, cols) + column / block_length) * block_bytes;
  }
  [[nodiscard]] QC_HD int64_t prepared_bytes(int64_t rows, int64_t cols) const {
    return ceil_div<int64_t>(rows, panel_rows) * units(cols) * unit_bytes;
  }
};

// Weights in either layout.
struct PackedWeights {
  WeightsInfo info;
  uint8_t* data;
  int64_t experts;
  int64_t expert_bytes;
  bool prepared;
};

template <class F>
struct Layout {
  using Packing = PackingOf<F>;
  static constexpr int block_rows = block_rows_of<F>;
  static constexpr int code_begin = code_run<F>.begin;
  static constexpr int code_bytes = code_run<F>.bytes;
  static constexpr int kept_bytes = F::block_bytes - code_bytes;
  static constexpr int spare_bytes = ceil_div(code_run<F>.spare_count * code_run<F>.spare_bits, 16) * 2;
  static constexpr int side_bytes = kept_bytes + spare_bytes;

  static constexpr int unit_length = larger(slab_length, F::block_length);
  static constexpr int slabs_per_unit = unit_length / slab_length;
  static constexpr int blocks_per_unit = unit_length / F::block_length;
  static constexpr int slab_bytes = Packing::slab_bytes;
  static constexpr int side_offset = slabs_per_unit * slab_bytes;
  static constexpr int side_row_bytes = blocks_per_unit * side_bytes;
  static constexpr int tile_bytes = side_offset + round_up(tile_rows / block_rows * side_row_bytes, 16);
  static constexpr int unit_bytes = 2 * tile_bytes;

  QC_HD static constexpr Geometry geometry() {
    return {block_rows, F::block_length, F::block_bytes,       unit_length,
            unit_bytes, slab_bytes,      decoder_bytes_of<F>()};
  }

  // The canonical offset of a block's i-th kept byte.
  QC_HD static constexpr int canonical_offset(int i) { return i < code_begin ? i : i + code_bytes; }

  QC_HD static int64_t tile_offset(int64_t row, int64_t column, int64_t cols) {
    const int64_t unit = row / panel_rows * geometry().units(cols) + column / unit_length;
    return unit * unit_bytes + row % panel_rows / tile_rows * tile_bytes;
  }

  // From here on, row and column count from the tile's corner. `sides` is tile + side_offset.
  QC_HD static const uint8_t* side(const uint8_t* sides, uint32_t row, uint32_t column) {
    return sides + row / block_rows * side_row_bytes + column / F::block_length * side_bytes;
  }

  QC_HD static Block block(const Place& place, const uint8_t* sides, uint32_t row, uint32_t column) {
    constexpr bool codes_come_last = code_begin == kept_bytes;
    constexpr int alignment = (side_bytes | 16) & -(side_bytes | 16);
    return {place,
            side(sides, row, column),
            {code_begin, codes_come_last ? 0 : code_bytes, alignment, kept_bytes}};
  }

  QC_HD static uint32_t code(const uint8_t* tile, TileRow row, uint32_t column) {
    return Packing::code(tile + column / slab_length * slab_bytes, row, column % slab_length);
  }

  QC_HD static uint32_t signs(const uint8_t* tile, TileRow row, uint32_t column) {
    return Packing::signs(tile + column / slab_length * slab_bytes, row, column % slab_length);
  }
};

}  // namespace qc::sdk::detail
