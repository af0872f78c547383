// Scalar conversions that give the same bits on the host and the device.
#pragma once

#include <quixicore/quixicore.h>

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define QC_HD __host__ __device__ __forceinline__
#define QC_HD_CALLED __host__ __device__ __noinline__
#define QC_UNROLL _Pragma("unroll")
#define QC_ROLLED _Pragma("unroll 1")
#define QC_VECTOR _Pragma("unroll")
#else
#define QC_HD inline __attribute__((always_inline))
#define QC_HD_CALLED
#define QC_UNROLL _Pragma("GCC unroll 32")
#define QC_ROLLED
// GCC would unroll a short loop before it could vectorise it.
#define QC_VECTOR _Pragma("GCC unroll 1")
#endif

namespace qc::sdk {

template <class T>
QC_HD constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
QC_HD constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
QC_HD constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
QC_HD constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

template <class T>
QC_HD constexpr T clamped(T value, T low, T high) {
  return smaller(larger(value, low), high);
}

// The `count` bits of `word` that start at bit `first`.
QC_HD constexpr uint32_t bit_field(uint32_t word, int first, int count) {
  return (word >> first) & ((1U << count) - 1);
}

QC_HD uint32_t float_bits(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

QC_HD float float_from_bits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// For exponents from -126 to 127.
QC_HD float power_of_two(int exponent) {
  return float_from_bits(static_cast<uint32_t>(exponent + 127) << 23);
}

// (a & mask) | rest, in one instruction.
QC_HD uint32_t mask_or(uint32_t a, uint32_t mask, uint32_t rest) {
#ifdef __CUDA_ARCH__
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(a), "r"(mask), "r"(rest));
  return result;
#else
  return (a & mask) | rest;
#endif
}

// bit_field, as a float. A GPU's decoders are short of logic instructions, and this takes one in place of
// three.
template <int First, int Count>
QC_HD float field_as_float(uint32_t word) {
  static_assert(First + Count <= 23);
  const float anchor = power_of_two(23 - First);
  return float_from_bits(mask_or(word, ((1U << Count) - 1) << First, float_bits(anchor))) - anchor;
}

// The same for the low `Count` bits, of which the lowest `Low` are in one word and the rest in another.
template <int Low, int Count>
QC_HD float split_field_as_float(uint32_t low, uint32_t high) {
  static_assert(Low < Count && Count <= 23);
  const float anchor = power_of_two(23);
  const uint32_t top = mask_or(high, (1U << Count) - (1U << Low), float_bits(anchor));
  return float_from_bits(mask_or(low, (1U << Low) - 1, top)) - anchor;
}

QC_HD bool is_finite(float value) { return (float_bits(value) & 0x7F800000U) != 0x7F800000U; }
// NaN in every float type, packed caches included, and -1 as an integer.
inline constexpr uint8_t invalid_byte = 0xFF;

QC_HD bool is_nan(float value) { return (float_bits(value) & 0x7FFFFFFFU) > 0x7F800000U; }

// Ties go to even. Needs |value| < 2^22; unlike nearbyint, it vectorises on every CPU.
QC_HD float round_even(float value) {
  constexpr float integers_only = 12582912.0F;  // 1.5 * 2^23
  return (value + integers_only) - integers_only;
}

// For a product that is exact, so that it makes no difference whether the device fuses the two.
QC_HD float exact_multiply_add(float a, float b, float c) {
#ifdef __CUDA_ARCH__
  return fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

inline constexpr float f16_max = 65504.0F;

QC_HD float f16_to_float(uint16_t half) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
#else
  const uint32_t magnitude = half & 0x7FFFU;
  uint32_t bits = (magnitude << 13) + (112U << 23);
  if (magnitude < 0x400) bits = float_bits(static_cast<float>(magnitude) * 0x1p-24F);
  if (magnitude >= 0x7C00) bits |= 0x7F800000U;
  return float_from_bits(bits | (half & 0x8000U) << 16);
#endif
}

QC_HD uint16_t float_to_f16(float value) {
#ifdef __CUDA_ARCH__
  // As a pair, because ptxas 13.0 compiles a store of a lone f16's low byte as a conversion of its value.
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(value));
  return static_cast<uint16_t>(pair);
#else
  const uint32_t magnitude = float_bits(value) & 0x7FFFFFFFU;
  if (magnitude > 0x7F800000U) return 0x7FFF;
  uint32_t half = 0x7C00;
  if (magnitude < 0x38800000U) {
    // Adding 0.5 makes the adder round to f16's subnormal spacing, 2^-24.
    half = float_bits(float_from_bits(magnitude) + 0.5F) - float_bits(0.5F);
  } else if (magnitude < 0x47800000U) {
    half = (magnitude - (112U << 23) + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
  }
  return static_cast<uint16_t>(half | ((float_bits(value) >> 16) & 0x8000U));
#endif
}

QC_HD float bf16_to_float(uint16_t half) { return float_from_bits(static_cast<uint32_t>(half) << 16); }

QC_HD uint16_t float_to_bf16(float value) {
  const uint32_t bits = float_bits(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return 0x7FFF;
  return static_cast<uint16_t>((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

// The nearest finite f16, as a float: what a stored scale will decode to.
QC_HD float as_stored_f16(float value) {
  return f16_to_float(float_to_f16(clamped(value, -f16_max, f16_max)));
}

QC_HD constexpr int dtype_bytes(qc_dtype dtype) {
  if (dtype == QC_I64 || dtype == QC_U64 || dtype == QC_F64) return 8;
  if (dtype == QC_I32 || dtype == QC_U32 || dtype == QC_F32) return 4;
  return dtype == QC_I16 || dtype == QC_U16 || dtype == QC_F16 || dtype == QC_BF16 ? 2 : 1;
}

// These three take QC_F16, QC_BF16 or QC_F32.
QC_HD constexpr int float_bytes(qc_dtype dtype) { return dtype == QC_F32 ? 4 : 2; }

QC_HD float load_float(const void* data, qc_dtype dtype, int64_t index) {
  if (dtype == QC_F32) return static_cast<const float*>(data)[index];
  const uint16_t half = static_cast<const uint16_t*>(data)[index];
  return dtype == QC_F16 ? f16_to_float(half) : bf16_to_float(half);
}

QC_HD void store_float(void* data, qc_dtype dtype, int64_t index, float value) {
  if (dtype == QC_F32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<uint16_t*>(data)[index] = dtype == QC_F16 ? float_to_f16(value) : float_to_bf16(value);
  }
}

}  // namespace qc::sdk
