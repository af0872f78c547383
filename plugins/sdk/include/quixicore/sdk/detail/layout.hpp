// The canonical and the prepared layout of a format.
//
// Prepared weights are panels of 32 rows. A panel is a run of units along K, and a unit holds two tiles of
// 16 rows by 128 columns (256 for formats with such blocks):
//
//   panel: | unit 0: tile 0, tile 1 | unit 1: tile 0, tile 1 | ...
//   tile:  | codes of slab 0 | codes of slab 1, if any | side bytes of row 0, row 1, ... row 15 |
//
// A slab is 128 columns. Its codes are dealt to 32 lanes as operand A of eight m16k16 tensor-core steps,
// which is the same for mma.sync and wgmma. A lane holds 32 pairs of neighbouring weights; the first of
// each pair is in a bit stream through the low halves of its words, the second in the high halves, so one
// mask extracts a pair. Side bytes are a block's bytes other than its codes, unchanged. Padding is zeros.
#pragma once

#include <quixicore/sdk/format.hpp>

namespace qc::sdk::detail {

inline constexpr uint32_t prepared_layout_tag = 1;
inline constexpr int tile_rows = 16;
inline constexpr int panel_rows = 32;
inline constexpr int slab_length = 128;
inline constexpr int steps_per_slab = 8;

// A format's sizes as plain values, for the code that all formats share.
struct Geometry {
  int block_length;
  int block_bytes;
  int unit_length;
  int unit_bytes;  // of both tiles
  int slab_bytes;  // the codes of one tile

  [[nodiscard]] QC_HD constexpr int slabs_per_unit() const { return unit_length / slab_length; }
  [[nodiscard]] QC_HD int64_t units(int64_t cols) const { return ceil_div<int64_t>(cols, unit_length); }
  [[nodiscard]] QC_HD int64_t row_bytes(int64_t cols) const { return cols / block_length * block_bytes; }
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
  static constexpr int bits = F::Codes::bits;
  static constexpr int code_bytes = F::block_length * bits / 8;
  static constexpr int side_bytes = F::block_bytes - code_bytes;

  static constexpr int unit_length = larger(slab_length, F::block_length);
  static constexpr int slabs_per_unit = unit_length / slab_length;
  static constexpr int blocks_per_unit = unit_length / F::block_length;
  static constexpr int words_per_lane = 2 * bits;
  static constexpr int slab_bytes = 32 * 4 * words_per_lane;
  static constexpr int side_offset = slabs_per_unit * slab_bytes;
  static constexpr int side_row_bytes = blocks_per_unit * side_bytes;
  static constexpr int tile_bytes = side_offset + tile_rows * side_row_bytes;
  static constexpr int unit_bytes = 2 * tile_bytes;

  QC_HD static constexpr Geometry geometry() {
    return {F::block_length, F::block_bytes, unit_length, unit_bytes, slab_bytes};
  }

  // The canonical offset of a block's i-th side byte.
  QC_HD static constexpr int canonical_offset(int i) { return i < F::Codes::begin ? i : i + code_bytes; }

  // A lane's words come in runs of four, so that a warp loads 512 contiguous bytes; odd widths end in a
  // run of two.
  QC_HD static constexpr int word_offset(int lane, int word) {
    const int run_bytes = word / 4 * 4 + 4 <= words_per_lane ? 16 : 8;
    return word / 4 * 512 + lane * run_bytes + word % 4 * 4;
  }

  // The position within a slab of a lane's pair: its row, and the first of its two columns.
  QC_HD static constexpr int pair_row(int lane, int pair) { return lane / 4 + pair % 2 * 8; }
  QC_HD static constexpr int pair_column(int lane, int pair) { return pair / 2 * 8 + lane % 4 * 2; }

  QC_HD static int64_t tile_offset(int64_t row, int64_t column, int64_t cols) {
    const int64_t unit = row / panel_rows * geometry().units(cols) + column / unit_length;
    return unit * unit_bytes + row % panel_rows / tile_rows * tile_bytes;
  }

  // In these three, row and column count from the tile's corner. `sides` is tile + side_offset.
  QC_HD static const uint8_t* side(const uint8_t* sides, uint32_t row, uint32_t column) {
    return sides + row * side_row_bytes + column / F::block_length * side_bytes;
  }

  QC_HD static Block block(const Place& place, const uint8_t* sides, uint32_t row, uint32_t column) {
    constexpr bool codes_come_last = F::Codes::begin == side_bytes;
    constexpr int alignment = (side_bytes | 16) & -(side_bytes | 16);
    return {place, side(sides, row, column), F::Codes::begin, codes_come_last ? 0 : code_bytes, alignment};
  }

  QC_HD static uint32_t code(const uint8_t* tile, uint32_t row, uint32_t column) {
    const int lane = static_cast<int>(row % 8 * 4 + column % 8 / 2);
    const int first_bit = static_cast<int>(column % slab_length / 8 * 2 + row / 8) * bits;
    const uint8_t* halves = tile + column / slab_length * slab_bytes + column % 2 * 2;
    const auto half = [&](int word) -> uint32_t {
      return *reinterpret_cast<const uint16_t*>(halves + word_offset(lane, word));
    };
    uint32_t stream = half(first_bit / 16);
    if (16 % bits != 0 && first_bit % 16 + bits > 16) stream |= half(first_bit / 16 + 1) << 16;
    return bit_field(stream, first_bit % 16, bits);
  }
};

}  // namespace qc::sdk::detail
