// TurboQuant's two codecs, on one group of a head. They give the same bits on both devices.
#pragma once

#include <kernels/attention/turboquant_cache.hpp>
#include <kernels/common/hadamard.hpp>

namespace qc::quantization::turbo {
using namespace kernels;

inline constexpr int group_length = TurboCache::group_length;
inline constexpr int most_groups = 8;
using Group = float[group_length];
using Codes = uint32_t[group_length];
using Words = uint32_t[8];  // Codes of b bits fill b words, low bit first.

// Calls body(bits) with a constant, so that every shift and index is one too.
template <int Bits = 2, class Body>
QC_HD void with_constant_bits(int bits, Body body) {
  if constexpr (Bits < 8) {
    if (bits != Bits) return with_constant_bits<Bits + 1>(bits, body);
  }
  body(Bits);
}

QC_HD void pack(const Codes& codes, int given_bits, Words& words) {
  with_constant_bits(given_bits, [&](int bits) {
    QC_UNROLL
    for (int i = 0; i < group_length; ++i) {
      words[i * bits / 32] += codes[i] << i * bits % 32;
      if (i * bits % 32 + bits > 32) words[i * bits / 32 + 1] = codes[i] >> (32 - i * bits % 32);
    }
  });
}

QC_HD void unpack(const Words& words, int given_bits, Codes& codes) {
  with_constant_bits(given_bits, [&](int bits) {
    QC_UNROLL
    for (int i = 0; i < group_length; ++i) {
      uint32_t window = words[i * bits / 32] >> i * bits % 32;
      if (i * bits % 32 + bits > 32) window |= words[i * bits / 32 + 1] << (32 - i * bits % 32);
      codes[i] = bit_field(window, 0, bits);
    }
  });
}

// The orthonormal Hadamard transform of a head factors into sums between its groups, and then this.
QC_HD void finish_transform(Group& values, float gain) {
  hadamard_transform(values, group_length);
  QC_UNROLL
  for (float& value : values) value *= gain;
}

QC_HD float rounded_to_f16(float value) { return f16_to_float(float_to_f16(value)); }

// Version 1 divides in f16.
struct Precision {
  bool narrow;

  [[nodiscard]] QC_HD float keep(float value) const { return narrow ? rounded_to_f16(value) : value; }
  [[nodiscard]] QC_HD float divide(float a, float b) const { return keep(keep(a) / keep(b)); }

  // By a scale that f16 holds. Scale 0 gives zeros.
  QC_HD void divide_all(Group& values, float scale) const {
    if (narrow) {
      QC_UNROLL
      for (int i = 0; i < group_length; ++i) values[i] = divide(values[i], scale == 0 ? INFINITY : scale);
      return;
    }
    // Correcting the estimate by its exact remainder rounds as a division does.
    const float inverse = scale == 0 ? 0 : 1 / scale;
    QC_UNROLL
    for (int i = 0; i < group_length; ++i) {
      const float estimate = values[i] * inverse;
      values[i] = fmaf(fmaf(estimate, -scale, values[i]), inverse, estimate);
    }
  }
};

// Returns the scale. A code counts the midpoints that lie below its quotient.
QC_HD float encode_rotated(Group& rotated, const float* midpoints, int bits, Precision precision,
                           Codes& codes) {
  if (precision.narrow) {
    QC_UNROLL
    for (float& value : rotated) value = rounded_to_f16(value);
  }
  float squares = 0;
  QC_UNROLL
  for (const float value : rotated) squares += value * value;
  const float scale = as_stored_f16(sqrtf(squares / group_length));
  precision.divide_all(rotated, scale);
  QC_UNROLL
  for (int first = 0; first < group_length; first += 16) {
    uint32_t offsets[16] = {};  // in bytes, which saves the GPU a step
    QC_ROLLED
    for (uint32_t step = sizeof(float) << (bits - 1); step >= sizeof(float); step /= 2) {
      const char* const tried = reinterpret_cast<const char*>(midpoints) + (step - sizeof(float));
      QC_UNROLL
      for (int i = 0; i < 16; ++i) {
        if (*reinterpret_cast<const float*>(tried + offsets[i]) < rotated[first + i]) offsets[i] += step;
      }
    }
    QC_UNROLL
    for (int i = 0; i < 16; ++i) codes[first + i] = offsets[i] / sizeof(float);
  }
  return scale;
}

// A code means (code + zero) * scale.
struct Uniform {
  float scale;
  float zero;
};

QC_HD Uniform encode_uniform(Group& values, int bits, bool is_signed, Precision precision, Codes& codes) {
  float low = values[0];
  float high = values[0];
  QC_UNROLL
  for (const float value : values) {
    low = fminf(low, value);
    high = fmaxf(high, value);
  }
  // Either zero may have won.
  low += 0.0F;
  high += 0.0F;
  const float top = is_signed ? 127 : static_cast<float>((1 << bits) - 1);
  const float bottom = is_signed ? -127 : 0;
  const float scale = as_stored_f16(precision.divide(high - low, top - bottom));
  const float zero = rounded_to_f16(rintf(precision.divide(is_signed ? (high + low) / 2 : low, scale)));
  const bool is_constant = scale == 0 || !is_finite(zero);
  precision.divide_all(values, scale);
  constexpr float integers_only = 0x1.8p23F;  // Adding it rounds to an integer, in the low bits.
  const uint32_t mask = is_constant ? 0 : 0xFF;
  QC_UNROLL
  for (int i = 0; i < group_length; ++i)
    codes[i] = float_bits(fminf(fmaxf(values[i] - zero, bottom), top) + integers_only) & mask;
  if (!is_constant) return {scale, zero};
  return {as_stored_f16(fabsf(low)), low > 0 ? 1.0F : low < 0 ? -1.0F : 0};
}

}  // namespace qc::quantization::turbo
