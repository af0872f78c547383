// TurboQuant's two codecs, on one group of a head. They give the same bits on both devices.
#pragma once

#include <quixicore/sdk/detail/arguments.hpp>

namespace qc::quantization::turbo {
using namespace sdk;

inline constexpr int group_length = 32;
using Group = float[group_length];

// Codes of 2 to 8 bits, low bit first.
class BitWriter {
 public:
  QC_HD BitWriter(char* bytes, int bits) : next_(bytes), bits_(bits) {}

  QC_HD void put(int code) {
    window_ |= (static_cast<uint32_t>(code) & ((1U << bits_) - 1)) << held_;
    held_ += bits_;
    if (held_ < 8) return;
    *next_++ = static_cast<char>(window_);
    window_ >>= 8;
    held_ -= 8;
  }

 private:
  char* next_;
  int bits_;
  int held_ = 0;
  uint32_t window_ = 0;
};

QC_HD uint32_t code_at(const char* codes, int bits, int index) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(codes) + index * bits / 8;
  const int shift = index * bits % 8;
  return bit_field(bytes[0] | (shift + bits > 8 ? bytes[1] << 8 : 0), shift, bits);
}

// One group of the orthonormal Hadamard transform of value(0) to value(length - 1). The transform factors
// into signs between the groups and a small transform within one, so groups need nothing from each other.
template <class Value>
QC_HD void transform_group(int length, int group, Value value, Group& out) {
  QC_UNROLL
  for (float& sum : out) sum = 0;
  QC_ROLLED
  for (int other = 0; other < length / group_length; ++other) {
    const int shared = group & other;
    const float sign = ((shared ^ shared >> 1 ^ shared >> 2) & 1) != 0 ? -1 : 1;
    QC_UNROLL
    for (int i = 0; i < group_length; ++i) out[i] += sign * value(other * group_length + i);
  }
  QC_UNROLL
  for (int level = 0; level < 5; ++level) {
    QC_UNROLL
    for (int i = 0; i < group_length; ++i) {
      if ((i >> level & 1) != 0) continue;
      const float partner = out[i | 1 << level];
      out[i | 1 << level] = out[i] - partner;
      out[i] += partner;
    }
  }
  const float gain = 1 / sqrtf(static_cast<float>(length));
  QC_UNROLL
  for (float& sum : out) sum *= gain;
}

QC_HD float rounded_to_f16(float value) { return f16_to_float(float_to_f16(value)); }

// Version 1 divides in f16.
struct Precision {
  bool narrow;

  [[nodiscard]] QC_HD float keep(float value) const { return narrow ? rounded_to_f16(value) : value; }
  [[nodiscard]] QC_HD float divide(float a, float b) const { return keep(keep(a) / keep(b)); }
};

// Returns the scale.
QC_HD float encode_rotated(const Group& rotated, const float* centroids, int bits, Precision precision,
                           BitWriter codes) {
  float squares = 0;
  QC_UNROLL
  for (const float value : rotated) squares += precision.keep(value) * precision.keep(value);
  const float scale = as_stored_f16(sqrtf(squares / group_length));
  QC_UNROLL
  for (const float value : rotated) {
    const float quotient = scale == 0 ? 0 : precision.divide(value, scale);
    int code = 0;
    QC_ROLLED
    for (int step = 1 << (bits - 1); step > 0; step /= 2) {
      if ((centroids[code + step - 1] + centroids[code + step]) / 2 < quotient) code += step;
    }
    codes.put(code);
  }
  return scale;
}

// A code means (code + zero) * scale.
struct Uniform {
  float scale;
  float zero;
};

QC_HD Uniform encode_uniform(const Group& values, int bits, bool is_signed, Precision precision,
                             BitWriter codes) {
  float low = values[0];
  float high = values[0];
  QC_UNROLL
  for (const float value : values) {
    low = smaller(low, value);
    high = larger(high, value);
  }
  const float top = is_signed ? 127 : static_cast<float>((1 << bits) - 1);
  const float bottom = is_signed ? -127 : 0;
  const float scale = as_stored_f16(precision.divide(high - low, top - bottom));
  const float zero = rounded_to_f16(rintf(precision.divide(is_signed ? (high + low) / 2 : low, scale)));
  const bool is_constant = scale == 0 || !is_finite(zero);
  QC_UNROLL
  for (const float value : values)
    codes.put(is_constant
                  ? 0
                  : static_cast<int>(clamped(rintf(precision.divide(value, scale) - zero), bottom, top)));
  if (!is_constant) return {scale, zero};
  return {as_stored_f16(fabsf(low)), low > 0 ? 1.0F : low < 0 ? -1.0F : 0};
}

}  // namespace qc::quantization::turbo
