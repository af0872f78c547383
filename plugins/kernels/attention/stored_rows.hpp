// Head vectors as they lie in memory: in a float dtype, in fp8, or packed in a weight format.
#pragma once

#include <kernels/common/arguments.hpp>

// Device code cannot cross shared objects, so the caches compile these descriptions too.
#include <formats/fp8_e4m3/fp8_e4m3.hpp>
#include <formats/q4_0/q4_0.hpp>
#include <formats/q8_0/q8_0.hpp>

namespace qc::kernels {
using namespace sdk::detail;

enum class KvFormat : int32_t { plain, fp8, fp8_ue8m0, q8_0, q4_0, fp8_e4m3 };

inline KvFormat read_kv_format(Arguments& in) {
  using enum KvFormat;
  const std::string_view name = in.word("kv_format");
  if (name == "auto" || name == "fp8") return name == "auto" ? plain : fp8;
  if (name == "q8_0" || name == "q4_0") return name == "q8_0" ? q8_0 : q4_0;
  return name == "fp8_e4m3" ? fp8_e4m3 : fp8_ue8m0;
}

inline constexpr int kv_block_length = 32;

// Calls body with the description of a packed format.
template <class Body>
QC_HD auto with_description(KvFormat format, Body body) {
  if (format == KvFormat::q8_0) return body(formats::Q8_0{});
  if (format == KvFormat::q4_0) return body(formats::Q4_0{});
  return body(formats::Fp8E4m3{});
}

// A row of fp8_ue8m0 has these codes, in groups with an exponent each, and then its rotary part in bf16.
inline constexpr int ue8m0_codes = 448;
inline constexpr int ue8m0_group = 64;

// A sequence and a token, or a page and a row of it.
struct RowPlace {
  static constexpr int32_t bad = -2;  // as `outer`, for an index out of range

  int32_t outer;  // negative for a row that is hidden, and reads as zeros
  int32_t inner;
  int32_t head;

  [[nodiscard]] QC_HD bool exists() const { return outer >= 0; }
  [[nodiscard]] QC_HD bool is_bad() const { return outer == bad; }
};

inline constexpr RowPlace no_row{-1, 0, 0};

struct StoredRows {
  View data;   // [outer, inner, head, values]
  View scale;  // fp8: one for each head, or one for all; fp8_ue8m0: [outer, inner, 8] exponents
  KvFormat format = KvFormat::plain;
  int32_t length = 0;
  bool aligned = false;  // for reading 8 values at once

  StoredRows() = default;
  StoredRows(const View& rows, int32_t values, KvFormat stored_as = KvFormat::plain, const View& scales = {})
      : data(rows), scale(scales), format(stored_as), length(values) {
    const int64_t offsets =
        reinterpret_cast<int64_t>(data.data) | data.strides[0] | data.strides[1] | data.strides[2];
    const int alignment = is_packed() ? 2 : format == KvFormat::fp8 ? 8 : 16;
    aligned = offsets % alignment == 0 && length % chunk_length == 0;
  }

  static StoredRows read(Arguments& in, const char* name, const char* scale_name, int32_t values,
                         KvFormat format) {
    const View rows = format >= KvFormat::q8_0 ? in.view(name) : in.rows(name);
    return {rows, values, format, in.view(scale_name)};
  }

  [[nodiscard]] QC_HD bool is_packed() const { return format >= KvFormat::q8_0; }
  [[nodiscard]] QC_HD Vector row(RowPlace place) const {
    return data.row(place.outer, place.inner, place.head);
  }

  // Accumulators are multiplied by it, so value() leaves it out.
  [[nodiscard]] QC_HD float head_scale(int head, const Faults& faults, const char* name) const {
    if (format != KvFormat::fp8) return 1;
    return faults.scale_or_nan(scale.at<float>(head), name, head);
  }

  [[nodiscard]] QC_HD uint8_t& exponent(RowPlace place, int group) const {
    return scale.at<uint8_t>(place.outer, place.inner, group);
  }

  [[nodiscard]] QC_HD float value(RowPlace place, int column) const {
    if (format == KvFormat::plain) return row(place).get(column);
    const auto* bytes = reinterpret_cast<const uint8_t*>(row(place).data);
    if (format == KvFormat::fp8) return E4M3::value(bytes[column]);
    if (format == KvFormat::fp8_ue8m0) {
      if (column < ue8m0_codes)
        return E4M3::value(bytes[column]) * e8m0_gguf_to_float(exponent(place, column / ue8m0_group));
      return bf16_to_float(bytes[2 * column - ue8m0_codes] | bytes[2 * column - ue8m0_codes + 1] << 8);
    }
    return with_description(format, [&]<class F>(F) {
      const uint8_t* block = bytes + column / F::block_length * F::block_bytes;
      return F::group(Block({}, block), 0)
          .apply(F::Element::value(F::Codes::get(block, column % F::block_length)));
    });
  }
};

}  // namespace qc::kernels
