// What a format's functions are handed: a block to read, or floats to encode and a block to write.
#pragma once

#include <quixicore/sdk/format/fields.hpp>

namespace qc::sdk {

inline constexpr int max_planes = 4;

// One expert's part of a plane.
struct Plane {
  void* data;  // null when an optional plane is absent
  qc_dtype dtype;

  [[nodiscard]] QC_HD bool present() const { return data != nullptr; }
  // For planes of f16, bf16 or f32.
  [[nodiscard]] QC_HD float get(int64_t index) const { return load_float(data, dtype, index); }
  QC_HD void put(int64_t index, float value) const { store_float(data, dtype, index, value); }
};

// The logical shape and the planes of some weights.
struct WeightsInfo {
  int64_t rows;
  int64_t cols;
  Plane planes[max_planes];
  int64_t plane_expert_bytes[max_planes];  // 0 for an absent plane
  // Positions, counted from 1, of the planes named row_scale and tensor_scale; 0 when absent.
  int32_t row_scale;
  int32_t tensor_scale;

  [[nodiscard]] QC_HD bool has_outer_scale() const { return (row_scale | tensor_scale) != 0; }
};

// Where a block lies in its weights.
struct Place {
  const WeightsInfo* weights;
  int64_t expert;
  int64_t row;
  int64_t column;  // of the block's first weight

  [[nodiscard]] QC_HD int64_t rows() const { return weights->rows; }
  [[nodiscard]] QC_HD int64_t cols() const { return weights->cols; }

  [[nodiscard]] QC_HD Place moved(int64_t down, int64_t right) const {
    return {weights, expert, row + down, column + right};
  }

  // By position in the format's `planes`.
  [[nodiscard]] QC_HD Plane plane(int index) const {
    Plane part = weights->planes[index];
    part.data = static_cast<char*>(part.data) + expert * weights->plane_expert_bytes[index];
    return part;
  }

  // The SDK multiplies decoded weights by this, or in a matmul the finished sums.
  [[nodiscard]] QC_HD float outer_scale() const {
    const float of_row = weights->row_scale != 0 ? plane(weights->row_scale - 1).get(row) : 1;
    return weights->tensor_scale != 0 ? of_row * plane(weights->tensor_scale - 1).get(0) : of_row;
  }
};

namespace detail {

// Where prepared weights keep a block's bytes. These are constants, which the compiler folds away.
struct SideLayout {
  int gap_begin = 0;  // The codes are elsewhere, so bytes from here on lie `gap_bytes` earlier.
  int gap_bytes = 0;
  int alignment = 1;
  int spare_at = -1;  // of the spare entries, which have left the codes
};

template <class F>
inline constexpr int block_rows_of = 1;
template <class F>
requires requires { F::block_rows; }
inline constexpr int block_rows_of<F> = F::block_rows;

}  // namespace detail

// A block's bytes other than its codes, addressed by their canonical offsets.
class Block : public Place {
 public:
  QC_HD Block(const Place& place, const uint8_t* bytes, detail::SideLayout layout = {})
      : Place(place), bytes_(bytes), layout_(layout) {
#ifdef __CUDA_ARCH__
    if (layout.alignment == 16) head_ = *reinterpret_cast<const uint4*>(bytes);
#endif
  }

  [[nodiscard]] QC_HD uint32_t u8(int offset) const { return word<uint8_t>(offset); }
  [[nodiscard]] QC_HD int i8(int offset) const { return word<int8_t>(offset); }
  [[nodiscard]] QC_HD uint32_t u16(int offset) const { return word<uint16_t>(offset); }
  [[nodiscard]] QC_HD uint32_t u32(int offset) const { return word<uint32_t>(offset); }
  [[nodiscard]] QC_HD float f16(int offset) const { return f16_to_float(word<uint16_t>(offset)); }
  [[nodiscard]] QC_HD float f32(int offset) const { return float_from_bits(word<uint32_t>(offset)); }

  // An entry of a field, such as a sub-scale.
  template <class Field>
  [[nodiscard]] QC_HD uint32_t entry(int index) const {
    if constexpr (requires { Field::byte_of(index); }) {
      return bit_field(u8(static_cast<int>(Field::byte_of(index))), Field::shift_of(index), Field::bits);
    } else {
      static_assert(
          requires { Field::get(Bytes{}, index); },
          "block.entry needs a field whose get is a template on its bytes, since prepared blocks are not "
          "contiguous");
      return Field::get(Bytes{this, 0}, index);
    }
  }

  // An entry of the format's Spare field.
  template <class Spare>
  [[nodiscard]] QC_HD uint32_t spare(int index) const {
    if (layout_.spare_at < 0) return Spare::get(bytes_, index);
    return Striped<0, Spare::bits>::get(bytes_ + layout_.spare_at, index);
  }

 private:
  // Stands for a pointer into the canonical block.
  struct Bytes {
    const Block* block;
    uint32_t first;

    QC_HD Bytes operator+(uint32_t offset) const { return {block, first + offset}; }
    QC_HD uint32_t operator[](uint32_t offset) const { return block->u8(static_cast<int>(first + offset)); }
  };

  template <class Word>
  [[nodiscard]] QC_HD Word word(int offset) const {
    constexpr int size = sizeof(Word);
    const int at =
        layout_.gap_begin == 0 || offset >= layout_.gap_begin ? offset - layout_.gap_bytes : offset;
#ifdef __CUDA_ARCH__
    if (layout_.alignment == 16 && size == 4 && at % 4 == 0 && at < 16) {
      return (at & 8) != 0 ? ((at & 4) != 0 ? head_.w : head_.z) : ((at & 4) != 0 ? head_.y : head_.x);
    }
#endif
    if (layout_.alignment % size == 0 && at % size == 0) return *reinterpret_cast<const Word*>(bytes_ + at);
    Word value = 0;
    memcpy(&value, bytes_ + at, size);
    return value;
  }

  const uint8_t* bytes_;
  detail::SideLayout layout_;
#ifdef __CUDA_ARCH__
  uint4 head_{};  // The first four words, in one load that is dropped if none is used.
#endif
};

// One expert's dense weights.
struct DenseMatrix {
  const void* data;
  qc_dtype dtype;
  int64_t row_stride;

  [[nodiscard]] QC_HD float at(int64_t row, int64_t column) const {
    return load_float(data, dtype, row * row_stride + column);
  }
};

// The input of an encoder. For a region, its place is the matrix's corner and `values` is null.
struct Source : Place {
  const float* values;      // the block's weights, row by row, all finite
  const float* importance;  // one for each of their columns, or null
  bool search;              // The least error is wanted, even where the format has standard bytes.
  DenseMatrix matrix;       // for encoders that look beyond their block
};

// The output of an encoder: canonical bytes that start as zeros.
template <class Format>
struct BlockWriter {
  uint8_t* bytes;

  // All the block's codes, in the order of its weights.
  QC_HD void codes(const uint8_t* values) const {
    QC_ROLLED
    for (int first = 0; first < Format::block_length; first += 16) {
      for (int i = 0; i < 16; ++i) Format::Codes::put(bytes, first + i, values[first + i]);
    }
  }
  QC_HD void u8(int offset, uint32_t value) const { bytes[offset] = static_cast<uint8_t>(value); }
  // Saturates, so that a block of huge weights still decodes to finite values.
  QC_HD void f16(int offset, float value) const {
    const uint16_t half = float_to_f16(clamped(value, -f16_max, f16_max));
    u8(offset, half);
    u8(offset + 1, half >> 8);
  }
  QC_HD void f32(int offset, float value) const { memcpy(bytes + offset, &value, sizeof value); }
};

// The output of an encoder that works on regions: one expert's canonical bytes, which start as zeros.
template <class Format>
struct MatrixWriter {
  uint8_t* bytes;
  int64_t cols;

  [[nodiscard]] QC_HD BlockWriter<Format> block(int64_t row, int64_t column) const {
    return {bytes + (row / detail::block_rows_of<Format> * cols + column) / Format::block_length *
                        Format::block_bytes};
  }
};

}  // namespace qc::sdk
