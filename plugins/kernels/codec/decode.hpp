// Exact decoding to f32, a few weights at a time. The CPU and CUDA kernels differ only in how they share
// out the pieces, so they give the same bits.
#pragma once

#include <kernels/qgemm/layout/prepared.hpp>

namespace qc::kernels {

// A row of one block, in each layout. Positions count from the block's first column.
template <class F>
struct CanonicalCodes {
  const uint8_t* bytes;

  [[nodiscard]] QC_HD Block block(const Place& place) const { return {place, bytes}; }
  [[nodiscard]] QC_HD uint32_t code(uint32_t position) const {
    constexpr int width = code_run<F>.width;
    return F::Codes::get(bytes, static_cast<int>(position / width));
  }
  template <int Count>
  QC_HD void codes(uint32_t position, uint32_t (&out)[Count]) const {
    get_run<typename F::Codes>(bytes, position, out);
  }
  [[nodiscard]] QC_HD uint32_t signs(uint32_t position) const {
    return F::Signs::get(bytes, static_cast<int>(position / 8));
  }
};

template <class F>
struct PreparedCodes {
  using L = Layout<F>;
  const uint8_t* tile;
  TileRow row;
  uint32_t column;

  [[nodiscard]] QC_HD Block block(const Place& place) const {
    return L::block(place, tile + L::side_offset, row.number(), column);
  }
  [[nodiscard]] QC_HD uint32_t code(uint32_t position) const { return L::code(tile, row, column + position); }
  template <int Count>
  QC_HD void codes(uint32_t position, uint32_t (&out)[Count]) const {
    const uint32_t first = column + position;
    L::Packing::codes(tile + first / k_tile_cols * L::k_tile_bytes, row, first % k_tile_cols, out);
  }
  [[nodiscard]] QC_HD uint32_t signs(uint32_t position) const {
    return L::signs(tile, row, column + position);
  }
};

// Byte `Byte` of each of four levels from `First`, as floats.
template <class Levels, int First, int Byte>
inline constexpr uint32_t level_bytes = [] {
  uint32_t word = 0;
  for (int i = 0; i < 4 && First + i < Levels::count; ++i)
    word |= bit_field(__builtin_bit_cast(uint32_t, Levels::array.entries[First + i]), 8 * Byte, 8) << 8 * i;
  return word;
}();

// The levels that the low four digits number, with the low four signs.
template <class Levels>
QC_HD void signed_levels(uint32_t digits, uint32_t signs, float* out) {
#ifdef __CUDA_ARCH__
  // Levels that fit bf16 are looked up in registers, four at a time.
  if constexpr ((level_bytes<Levels, 0, 0> | level_bytes<Levels, 0, 1> | level_bytes<Levels, 4, 0> |
                 level_bytes<Levels, 4, 1>) == 0) {
    const uint32_t low = __byte_perm(level_bytes<Levels, 0, 2>, level_bytes<Levels, 4, 2>, digits);
    const uint32_t high = __byte_perm(level_bytes<Levels, 0, 3>, level_bytes<Levels, 4, 3>, digits) ^
                          ((signs & 15) * 0x10204080U & 0x80808080U);
    QC_UNROLL
    for (int i = 0; i < 4; i += 2) {
      const uint32_t pair = __byte_perm(low, high, 0x5140 + 0x1111 * i);
      out[i] = float_from_bits(pair << 16);
      out[i + 1] = float_from_bits(pair & 0xFFFF0000U);
    }
  } else
#endif
  {
    for (int i = 0; i < 4; ++i)
      out[i] = float_from_bits(float_bits(Levels::at(bit_field(digits, 4 * i, 3))) ^ (signs >> i << 31));
  }
}

template <class F>
QC_HD float value_of_code(const Place& place, uint32_t code) {
  if constexpr (HasCodebook<F>) {
    return F::entry(place, static_cast<int>(code));
  } else {
    return F::Element::value(code);
  }
}

// The values of 4 or 8 weights, from a position that is a multiple of that.
template <class F, int Count, class Codes>
QC_HD void read_values(const Codes& from, const Place& place, uint32_t position, float* out) {
  if constexpr (HasLattice<F>) {
    constexpr int width = smaller(F::Element::width, Count);
    uint32_t signs = 0;
    if constexpr (HasSigns<F>) signs = eight_signs<F::Signs::bits>(from.signs(position)) >> position % 8;
    QC_UNROLL
    for (int first = 0; first < Count; first += width) {
      const uint32_t digits =
          F::Element::Rows::at(from.code(position + first)) >> position % F::Element::width * 4;
      QC_UNROLL
      for (int i = 0; i < width; i += 4)
        signed_levels<typename F::Element::Levels>(digits >> 4 * i, signs >> (first + i), out + first + i);
    }
  } else {
    uint32_t codes[Count];
    from.codes(position, codes);
    QC_UNROLL
    for (int i = 0; i < Count; ++i) out[i] = value_of_code<F>(place, codes[i]);
  }
}

// Decodes `Count` weights of one group, or of one row of a whole block, from a position that is a multiple
// of `Count`. `first` has their row, and their block's first column.
template <class F, int Count, class Codes>
QC_HD void decode_codes(const Codes& codes, const Place& first, uint32_t position, float* out) {
  constexpr int block_rows = block_rows_of<F>;
  const uint32_t row = static_cast<uint32_t>(first.row) % block_rows;
  const Block block = codes.block(first.moved(-int64_t{row}, 0));
  if constexpr (DecodesWholeBlocks<F>) {
    float whole[block_rows * F::block_length];
    F::decode(block, whole);
    for (int i = 0; i < Count; ++i) out[i] = whole[row * F::block_length + position + i];
  } else {
    const auto group = F::group(block, static_cast<int>(position / F::group_length));
    QC_UNROLL
    for (int i = 0; i < Count; i += 8) read_values<F, smaller(Count, 8)>(codes, block, position + i, out + i);
    QC_UNROLL
    for (int i = 0; i < Count; ++i) out[i] = group.apply(out[i]);
  }
  if (HasPlanes<F> && first.weights->has_outer_scale()) {
    const float scale = first.outer_scale();
    for (int i = 0; i < Count; ++i) out[i] *= scale;
  }
}

template <class F>
QC_HD PreparedCodes<F> prepared_codes(const uint8_t* tile, int64_t row, int64_t column) {
  return {tile, static_cast<uint32_t>(row) % tile_rows,
          static_cast<uint32_t>(column) % Layout<F>::k_block_cols / F::block_length * F::block_length};
}

// Those of the block that holds this weight.
template <class F, bool Prepared>
QC_HD auto codes_at(const PackedWeights& w, int64_t expert, int64_t row, int64_t column) {
  using L = Layout<F>;
  const uint8_t* matrix = w.data + expert * w.expert_bytes;
  if constexpr (Prepared) {
    return prepared_codes<F>(matrix + L::tile_offset(row, column, w.info.cols), row, column);
  } else {
    return CanonicalCodes<F>{matrix + L::geometry().block_offset(row, column, w.info.cols)};
  }
}

// As decode_codes, from weights in either layout.
template <class F, int Count>
QC_HD void decode_run(const PackedWeights& w, int64_t expert, int64_t row, int64_t column, float* out) {
  const uint32_t position = static_cast<uint32_t>(column) % F::block_length / Count * Count;
  const Place first{&w.info, expert, row, column - position};
  if (w.prepared) {
    decode_codes<F, Count>(codes_at<F, true>(w, expert, row, column), first, position, out);
  } else {
    decode_codes<F, Count>(codes_at<F, false>(w, expert, row, column), first, position, out);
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

}  // namespace qc::kernels
