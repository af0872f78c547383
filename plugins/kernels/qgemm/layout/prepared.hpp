// The canonical and the prepared layout of a format.
//
// Prepared weights are cut so that whatever a main loop reads next is one run of bytes:
//
//                k-block 0          k-block 1
//             +------------------+------------------+-----+----------------+
//   n-tile 0  | tile 0: 16 rows  | tile 2           |     | an int8 scale  |
//   (32 rows) | tile 1: 16 rows  | tile 3           | ... | for each row   |
//             +------------------+------------------+-----+----------------+
//   n-tile 1  | ...
//
// Tiles lie in memory in the order of their numbers. A k-block is one k-tile of 128 columns, or two in a
// format whose blocks have 256.
//
//   a tile: | codes of k-tile 0 | codes of k-tile 1, if any | side bytes of row 0, row 1, ... row 15 |
//
// packings.hpp arranges the codes. Side bytes are a block's bytes outside the run of its codes, unchanged,
// and then its spare entries. Padding is zeros. ../int8_rule.hpp derives the int8 scales.
#pragma once

#include <kernels/qgemm/dequant/methods.hpp>

#include <string_view>

namespace qc::kernels {

inline constexpr uint32_t prepared_layout_tag = 2;
inline constexpr int n_tile_rows = 32;

// A format's sizes as plain values, for the code that all formats share.
struct Geometry {
  int block_rows;
  int block_length;
  int block_bytes;
  int k_block_cols;
  int k_block_bytes;  // of both tiles
  int k_tile_bytes;   // the codes of one tile
  DecoderBytes decoder;
  int int8_scale_bytes;  // of an n-tile
  int group_length;      // 0 for a format that decodes whole blocks

  [[nodiscard]] constexpr double bits_per_weight() const {
    return 8.0 * block_bytes / (block_rows * block_length);
  }
  [[nodiscard]] QC_HD constexpr int k_tiles_per_k_block() const { return k_block_cols / k_tile_cols; }
  [[nodiscard]] QC_HD int64_t k_blocks(int64_t cols) const { return ceil_div<int64_t>(cols, k_block_cols); }
  [[nodiscard]] QC_HD int64_t blocks(int64_t rows, int64_t cols) const {
    return rows / block_rows * (cols / block_length);
  }
  // Of the canonical block that holds this weight.
  [[nodiscard]] QC_HD int64_t block_offset(int64_t row, int64_t column, int64_t cols) const {
    return (blocks(row, cols) + column / block_length) * block_bytes;
  }
  [[nodiscard]] QC_HD int64_t n_tile_bytes(int64_t cols) const {
    return k_blocks(cols) * k_block_bytes + int8_scale_bytes;
  }
  [[nodiscard]] QC_HD int64_t prepared_bytes(int64_t rows, int64_t cols) const {
    return ceil_div<int64_t>(rows, n_tile_rows) * n_tile_bytes(cols);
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

// `prepare` sees no planes, so it cannot measure the rows of a format that decodes with one.
template <class F>
inline constexpr bool decodes_with_planes = [] {
  if constexpr (HasPlanes<F>) {
    for (const std::string_view name : F::planes) {
      if (name != "row_scale" && name != "tensor_scale") return true;
    }
  }
  return false;
}();

template <class F>
struct Layout {
  using Packing = PackingOf<F>;
  static constexpr int block_rows = block_rows_of<F>;
  static constexpr int code_begin = code_run<F>.begin;
  static constexpr int code_bytes = code_run<F>.bytes;
  static constexpr int kept_bytes = F::block_bytes - code_bytes;
  static constexpr int spare_bytes = ceil_div(code_run<F>.spare_count * code_run<F>.spare_bits, 16) * 2;
  static constexpr int side_bytes = kept_bytes + spare_bytes;

  static constexpr int k_block_cols = larger(k_tile_cols, F::block_length);
  static constexpr int k_tiles_per_k_block = k_block_cols / k_tile_cols;
  static constexpr int blocks_per_k_block = k_block_cols / F::block_length;
  static constexpr int k_tile_bytes = Packing::k_tile_bytes;
  static constexpr int side_offset = k_tiles_per_k_block * k_tile_bytes;
  static constexpr int side_row_bytes = blocks_per_k_block * side_bytes;
  static constexpr int tile_bytes = side_offset + round_up(tile_rows / block_rows * side_row_bytes, 16);
  static constexpr int k_block_bytes = 2 * tile_bytes;
  static constexpr int int8_scale_bytes = decodes_with_planes<F> ? 0 : n_tile_rows * sizeof(float);

  QC_HD static constexpr int group_length() {
    if constexpr (!DecodesWholeBlocks<F>) return F::group_length;
    return 0;
  }

  QC_HD static constexpr Geometry geometry() {
    return {block_rows,   F::block_length,       F::block_bytes,   k_block_cols,  k_block_bytes,
            k_tile_bytes, decoder_bytes_of<F>(), int8_scale_bytes, group_length()};
  }

  // The canonical offset of a block's i-th kept byte.
  QC_HD static constexpr int canonical_offset(int i) { return i < code_begin ? i : i + code_bytes; }

  QC_HD static int64_t tile_offset(int64_t row, int64_t column, int64_t cols) {
    return row / n_tile_rows * geometry().n_tile_bytes(cols) + column / k_block_cols * k_block_bytes +
           row % n_tile_rows / tile_rows * tile_bytes;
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
    return Packing::code(tile + column / k_tile_cols * k_tile_bytes, row, column % k_tile_cols);
  }

  QC_HD static uint32_t signs(const uint8_t* tile, TileRow row, uint32_t column) {
    return Packing::signs(tile + column / k_tile_cols * k_tile_bytes, row, column % k_tile_cols);
  }
};

}  // namespace qc::kernels
