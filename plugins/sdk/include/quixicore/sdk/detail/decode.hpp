// Exact decoding to f32, a few weights at a time. The CPU and CUDA kernels differ only in how they share
// out the pieces, so they give the same bits.
#pragma once

#include <quixicore/sdk/detail/layout.hpp>

namespace qc::sdk::detail {

// A row of one block, in each layout. Positions count from the block's first column.
template <class F>
struct CanonicalCodes {
  const uint8_t* bytes;

  [[nodiscard]] QC_HD Block block(const Place& place) const { return {place, bytes}; }
  [[nodiscard]] QC_HD uint32_t code(uint32_t position) const {
    constexpr int width = code_run<F>.width;
    return F::Codes::get(bytes, static_cast<int>(position / width));
  }
  [[nodiscard]] QC_HD uint32_t signs(uint32_t position) const {
    return F::Signs::get(bytes, static_cast<int>(position / 8));
  }
};

template <class F>
struct PreparedCodes {
  using L = Layout<F>;
  const uint8_t* tile;
  uint32_t row;
  uint32_t column;

  [[nodiscard]] QC_HD Block block(const Place& place) const {
    return L::block(place, tile + L::side_offset, row, column);
  }
  [[nodiscard]] QC_HD uint32_t code(uint32_t position) const { return L::code(tile, row, column + position); }
  [[nodiscard]] QC_HD uint32_t signs(uint32_t position) const {
    return L::signs(tile, row, column + position);
  }
};

template <class F, class Codes>
QC_HD float value_at(const Codes& codes, const Block& block, uint32_t position) {
  if constexpr (HasLattice<F>) {
    const float value = F::Element::value(codes.code(position), position % F::Element::width);
    if constexpr (HasSigns<F>) {
      const uint32_t signs = eight_signs<F::Signs::bits>(codes.signs(position));
      return float_from_bits(float_bits(value) ^ (signs >> position % 8 << 31));
    } else {
      return value;
    }
  } else if constexpr (HasCodebook<F>) {
    return F::entry(block, static_cast<int>(codes.code(position)));
  } else {
    return F::Element::value(codes.code(position));
  }
}

// Decodes `Count` weights of one group, or of one row of a whole block. `first` is the place of the first,
// whose column is a multiple of `Count`.
template <class F, int Count, class Codes>
QC_HD void decode_codes(const Codes& codes, const Place& first, float* out) {
  constexpr int block_rows = block_rows_of<F>;
  const uint32_t position = static_cast<uint32_t>(first.column) % F::block_length / Count * Count;
  const uint32_t row = static_cast<uint32_t>(first.row) % block_rows;
  const Block block = codes.block(first.moved(-int64_t{row}, -int64_t{position}));
  if constexpr (DecodesWholeBlocks<F>) {
    float whole[block_rows * F::block_length];
    F::decode(block, whole);
    for (int i = 0; i < Count; ++i) out[i] = whole[row * F::block_length + position + i];
  } else {
    const auto group = F::group(block, static_cast<int>(position / F::group_length));
    QC_UNROLL
    for (int i = 0; i < Count; ++i) out[i] = group.apply(value_at<F>(codes, block, position + i));
  }
  if (HasPlanes<F> && first.weights->has_outer_scale()) {
    const float scale = first.outer_scale();
    for (int i = 0; i < Count; ++i) out[i] *= scale;
  }
}

template <class F>
QC_HD PreparedCodes<F> prepared_codes(const uint8_t* tile, int64_t row, int64_t column) {
  return {tile, static_cast<uint32_t>(row) % tile_rows,
          static_cast<uint32_t>(column) % Layout<F>::unit_length / F::block_length * F::block_length};
}

// The same, from weights in either layout.
template <class F, int Count>
QC_HD void decode_run(const PackedWeights& w, int64_t expert, int64_t row, int64_t column, float* out) {
  using L = Layout<F>;
  const Place first{&w.info, expert, row, column};
  const uint8_t* matrix = w.data + expert * w.expert_bytes;
  if (w.prepared) {
    const uint8_t* tile = matrix + L::tile_offset(row, column, w.info.cols);
    decode_codes<F, Count>(prepared_codes<F>(tile, row, column), first, out);
  } else {
    const uint8_t* block = matrix + L::geometry().block_offset(row, column, w.info.cols);
    decode_codes<F, Count>(CanonicalCodes<F>{block}, first, out);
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

// A quantized_embedding call.
struct Lookup {
  PackedWeights table;
  const int32_t* ids;
  int64_t id_count;
  float scale;
  DenseWeights add;  // Its data may be null.
  DenseWeights out;

  // Any other id is padding.
  [[nodiscard]] QC_HD bool has_row(int64_t token) const {
    return ids[token] >= 0 && ids[token] < table.info.rows;
  }

  [[nodiscard]] QC_HD float finish(int64_t token, int64_t column, float weight) const {
    return add.data == nullptr ? scale * weight : scale * weight + add.matrix(0).at(token, column);
  }
};

}  // namespace qc::sdk::detail
