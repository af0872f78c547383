// Decoding, encoding and rearranging, one small piece at a time. The CPU and CUDA kernels differ only in
// how they share out the pieces, so they give the same bits.
#pragma once

#include <quixicore/sdk/detail/layout.hpp>

namespace qc::sdk::detail {

// Decodes `Count` weights of one group, from a column that is a multiple of `Count`.
template <class F, int Count>
QC_HD void decode_run(const PackedWeights& w, int64_t expert, int64_t row, int64_t column, float* out) {
  using L = Layout<F>;
  const int position = static_cast<int>(column % F::block_length) / Count * Count;
  const Place place{&w.info, expert, row, column - position};
  const uint8_t* matrix = w.data + expert * w.expert_bytes;
  const auto decode = [&](const Block& block, auto code) {
    const auto group = F::group(block, position / F::group_length);
    QC_UNROLL
    for (int i = 0; i < Count; ++i) out[i] = group.apply(F::Element::value(code(i)));
  };
  if (w.prepared) {
    const uint8_t* tile = matrix + L::tile_offset(row, column, w.info.cols);
    const uint32_t tile_row = static_cast<uint32_t>(row) % tile_rows;
    const uint32_t tile_column = static_cast<uint32_t>(column) % L::unit_length / Count * Count;
    decode(L::block(place, tile + L::side_offset, tile_row, tile_column),
           [&](int i) { return L::code(tile, tile_row, tile_column + i); });
  } else {
    const uint8_t* bytes =
        matrix + row * L::geometry().row_bytes(w.info.cols) + column / F::block_length * F::block_bytes;
    decode(Block(place, bytes), [&](int i) { return F::Codes::get(bytes, position + i); });
  }
  if (HasPlanes<F> && w.info.has_outer_scale()) {
    const float scale = place.outer_scale();
    QC_UNROLL
    for (int i = 0; i < Count; ++i) out[i] *= scale;
  }
}

// Dense weights as a quantize or dequantize call gives them.
struct DenseWeights {
  void* data;
  qc_dtype dtype;
  int64_t expert_stride;
  int64_t row_stride;

  [[nodiscard]] QC_HD void* row(int64_t expert, int64_t index) const {
    return static_cast<char*>(data) + (expert * expert_stride + index * row_stride) * float_bytes(dtype);
  }
  [[nodiscard]] QC_HD DenseMatrix matrix(int64_t expert) const { return {row(expert, 0), dtype, row_stride}; }
};

struct Encoding {
  DenseWeights dense;
  const float* importance;
  PackedWeights packed;
};

QC_HD bool is_valid_importance(float value) { return is_finite(value) && value >= 0; }

// Returns false, writing nothing, when the block's input is not finite.
template <class F>
QC_HD bool encode_block(const Encoding& job, int64_t expert, int64_t row, int64_t column) {
  float values[F::block_length];
  const void* dense_row = job.dense.row(expert, row);
  if (job.dense.dtype == QC_F32) {
    for (int i = 0; i < F::block_length; ++i) values[i] = static_cast<const float*>(dense_row)[column + i];
  } else {
    QC_ROLLED
    for (int i = 0; i < F::block_length; ++i) values[i] = load_float(dense_row, job.dense.dtype, column + i);
  }
  const float* importance = job.importance != nullptr ? job.importance + column : nullptr;
  int faults = 0;
  for (const float value : values) faults += is_finite(value) ? 0 : 1;
  if (importance != nullptr) {
    QC_ROLLED
    for (int i = 0; i < F::block_length; ++i) faults += is_valid_importance(importance[i]) ? 0 : 1;
  }
  if (faults != 0) return false;

  const PackedWeights& w = job.packed;
  uint8_t bytes[F::block_bytes] = {};
  if constexpr (EncodesBlocks<F>) {
    F::encode(Source{{&w.info, expert, row, column}, values, importance, job.dense.matrix(expert)},
              BlockWriter<F>{bytes});
  }
  if (column == 0) {
    // Encoders work without outer scales, so those that the caller has become 1.
    const Place place{&w.info, expert, row, 0};
    if (w.info.row_scale != 0) place.plane(w.info.row_scale - 1).put(row, 1);
    if (w.info.tensor_scale != 0 && row == 0) place.plane(w.info.tensor_scale - 1).put(0, 1);
  }
  const int64_t block = (row * w.info.cols + column) / F::block_length;
  memcpy(w.data + expert * w.expert_bytes + block * F::block_bytes, bytes, sizeof bytes);
  return true;
}

// Runs after encode_block has checked and cleared every block.
template <class F>
QC_HD void encode_region(const Encoding& job, int64_t expert, int64_t region) {
  const PackedWeights& w = job.packed;
  F::encode_region(Source{{&w.info, expert, 0, 0}, nullptr, job.importance, job.dense.matrix(expert)},
                   MatrixWriter<F>{w.data + expert * w.expert_bytes, w.info.cols}, region);
}

// Canonical rows, and where they lie in prepared weights.
struct Rearranging {
  PackedWeights canonical;
  PackedWeights prepared;
  int64_t row_begin;

  // With those that pad the last panel.
  [[nodiscard]] QC_HD int64_t tiles_down() const {
    return 2 * ceil_div<int64_t>(canonical.info.rows, panel_rows);
  }
};

// Writes one lane's share of the tile whose corner is (row, column) of the canonical rows.
template <class F>
QC_HD void prepare_lane(const Rearranging& job, int64_t expert, int64_t row, int64_t column, int lane) {
  using L = Layout<F>;
  const int64_t cols = job.canonical.info.cols;
  const int64_t row_bytes = L::geometry().row_bytes(cols);
  const int64_t corner =
      expert * job.canonical.expert_bytes + row * row_bytes + column / F::block_length * F::block_bytes;
  const auto block_at = [&](int tile_row, int block) -> const uint8_t* {
    if (row + tile_row >= job.canonical.info.rows || column + block * F::block_length >= cols) return nullptr;
    return job.canonical.data + corner + tile_row * row_bytes + block * F::block_bytes;
  };
  uint8_t* tile = job.prepared.data + expert * job.prepared.expert_bytes +
                  L::tile_offset(job.row_begin + row, column, cols);

  QC_ROLLED
  for (int slab = 0; slab < L::slabs_per_unit; ++slab) {
    uint32_t streams[2] = {};
    int filled = 0;
    int word = 0;
    QC_ROLLED
    for (int pair = 0; pair < 4 * steps_per_slab; ++pair) {
      const int position = slab * slab_length + L::pair_column(lane, pair);
      if (const uint8_t* block = block_at(L::pair_row(lane, pair), position / F::block_length)) {
        streams[0] |= F::Codes::get(block, position % F::block_length) << filled;
        streams[1] |= F::Codes::get(block, position % F::block_length + 1) << filled;
      }
      filled += L::bits;
      if (filled < 16) continue;
      *reinterpret_cast<uint32_t*>(tile + slab * L::slab_bytes + L::word_offset(lane, word++)) =
          (streams[0] & 0xFFFFU) | streams[1] << 16;
      streams[0] >>= 16;
      streams[1] >>= 16;
      filled -= 16;
    }
  }
  if constexpr (L::side_bytes > 0) {
    QC_ROLLED
    for (int i = lane; i < tile_rows * L::side_row_bytes; i += 32) {
      const uint8_t* block = block_at(i / L::side_row_bytes, i % L::side_row_bytes / L::side_bytes);
      tile[L::side_offset + i] = block != nullptr ? block[L::canonical_offset(i % L::side_bytes)] : 0;
    }
  }
}

template <class F>
QC_HD void unprepare_block(const Rearranging& job, int64_t expert, int64_t row, int64_t column) {
  using L = Layout<F>;
  const int64_t cols = job.canonical.info.cols;
  const uint8_t* tile = job.prepared.data + expert * job.prepared.expert_bytes +
                        L::tile_offset(job.row_begin + row, column, cols);
  const auto tile_row = static_cast<uint32_t>((job.row_begin + row) % tile_rows);
  const auto tile_column = static_cast<uint32_t>(column % L::unit_length);
  uint8_t bytes[F::block_bytes] = {};
  QC_ROLLED
  for (int i = 0; i < F::block_length; ++i) F::Codes::put(bytes, i, L::code(tile, tile_row, tile_column + i));
  for (int i = 0; i < L::side_bytes; ++i)
    bytes[L::canonical_offset(i)] = L::side(tile + L::side_offset, tile_row, tile_column)[i];
  const int64_t block = (row * cols + column) / F::block_length;
  memcpy(job.canonical.data + expert * job.canonical.expert_bytes + block * F::block_bytes, bytes,
         sizeof bytes);
}

}  // namespace qc::sdk::detail
