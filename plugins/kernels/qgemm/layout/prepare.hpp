// prepare and unprepare, one small piece at a time, alike on both devices.
#pragma once

#include <kernels/codec/decode.hpp>

namespace qc::kernels {

// Canonical rows, and where they lie in prepared weights.
struct Rearranging {
  PackedWeights canonical;
  PackedWeights prepared;
  int64_t row_begin;

  // With those that pad the last n-tile.
  [[nodiscard]] QC_HD int64_t tiles_down() const {
    return 2 * ceil_div<int64_t>(canonical.info.rows, n_tile_rows);
  }
};

// The canonical blocks of a tile. Rows count from its corner, and columns from one of its k-tiles.
template <class F>
struct CanonicalTile {
  const uint8_t* corner;
  int64_t row_bytes;
  int rows;  // that exist
  int cols;
  int k_tile_column;

  // Null in the padding.
  [[nodiscard]] QC_HD const uint8_t* block(int row, int column) const {
    if (row >= rows || column >= cols) return nullptr;
    return corner + row / block_rows_of<F> * row_bytes + column / F::block_length * F::block_bytes;
  }

  [[nodiscard]] QC_HD uint32_t code(int row, int column) const {
    const CanonicalCodes<F> codes{block(row, k_tile_column + column)};
    return codes.bytes != nullptr ? codes.code((k_tile_column + column) % F::block_length) : 0;
  }

  [[nodiscard]] QC_HD uint32_t signs(int row, int column) const {
    const CanonicalCodes<F> codes{block(row, k_tile_column + column)};
    return codes.bytes != nullptr ? codes.signs((k_tile_column + column) % F::block_length) : 0;
  }
};

template <class F>
QC_HD uint8_t side_byte(const uint8_t* block, int index) {
  using L = Layout<F>;
  if (index < L::kept_bytes) return block[L::canonical_offset(index)];
  uint32_t entries = 0;
  if constexpr (HasSpare<F>) {
    constexpr int per_byte = 8 / F::Spare::bits;
    const int first = (index - L::kept_bytes) * per_byte;
    for (int i = 0; i < per_byte && first + i < F::spare_count; ++i)
      entries |= F::Spare::get(block, first + i) << i * F::Spare::bits;
  }
  return static_cast<uint8_t>(entries);
}

// Writes one lane's share of the tile whose corner is (row, column) of the canonical rows.
template <class F>
QC_HD void prepare_lane(const Rearranging& job, int64_t expert, int64_t row, int64_t column, int lane) {
  using L = Layout<F>;
  const WeightsInfo& shape = job.canonical.info;
  CanonicalTile<F> from{job.canonical.data + expert * job.canonical.expert_bytes +
                            L::geometry().block_offset(row, column, shape.cols),
                        L::geometry().block_offset(L::block_rows, 0, shape.cols),
                        static_cast<int>(shape.rows - row), static_cast<int>(shape.cols - column), 0};
  uint8_t* tile = job.prepared.data + expert * job.prepared.expert_bytes +
                  L::tile_offset(job.row_begin + row, column, shape.cols);
  if constexpr (!DecodesWholeBlocks<F>) {
    QC_ROLLED
    for (; from.k_tile_column < L::k_block_cols; from.k_tile_column += k_tile_cols)
      L::Packing::pack(tile + from.k_tile_column / k_tile_cols * L::k_tile_bytes, lane, from);
  }
  if constexpr (L::side_bytes > 0) {
    QC_ROLLED
    for (int i = lane; i < L::tile_bytes - L::side_offset; i += 32) {
      const int down = i / L::side_row_bytes * L::block_rows;
      const uint8_t* block = from.block(down, i % L::side_row_bytes / L::side_bytes * F::block_length);
      tile[L::side_offset + i] =
          block != nullptr && down < tile_rows ? side_byte<F>(block, i % L::side_bytes) : 0;
    }
  }
}

template <class F>
QC_HD void restore_codes(const PreparedCodes<F>& from, uint8_t* bytes) {
  constexpr int width = code_run<F>.width;
  QC_ROLLED
  for (int i = 0; i < F::block_length / width; ++i) F::Codes::put(bytes, i, from.code(i * width));
  if constexpr (HasSigns<F>) {
    QC_ROLLED
    for (int i = 0; i < F::block_length / 8; ++i) F::Signs::put(bytes, i, from.signs(i * 8));
  }
  if constexpr (HasSpare<F>) {
    QC_ROLLED
    for (int i = 0; i < F::spare_count; ++i)
      F::Spare::put(bytes, i, from.block({}).template spare<typename F::Spare>(i));
  }
}

template <class F>
QC_HD void unprepare_block(const Rearranging& job, int64_t expert, int64_t row, int64_t column) {
  using L = Layout<F>;
  const int64_t cols = job.canonical.info.cols;
  const uint8_t* tile = job.prepared.data + expert * job.prepared.expert_bytes +
                        L::tile_offset(job.row_begin + row, column, cols);
  const PreparedCodes<F> from = prepared_codes<F>(tile, job.row_begin + row, column);
  uint8_t bytes[F::block_bytes] = {};
  if constexpr (!DecodesWholeBlocks<F>) restore_codes(from, bytes);
  for (int i = 0; i < L::kept_bytes; ++i)
    bytes[L::canonical_offset(i)] = L::side(tile + L::side_offset, from.row.number(), from.column)[i];
  memcpy(job.canonical.data + expert * job.canonical.expert_bytes +
             L::geometry().block_offset(row, column, cols),
         bytes, sizeof bytes);
}

}  // namespace qc::kernels
