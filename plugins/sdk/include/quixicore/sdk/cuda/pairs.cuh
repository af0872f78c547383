// Two 16-bit floats in one register, and the m16n8k16 tensor-core step on them. Written in PTX because
// cuda_fp16.h and cuda_bf16.h would double a kernel's compile time.
#pragma once

#include <quixicore/sdk/numbers.hpp>

#define QC_DEVICE __device__ __forceinline__

namespace qc::sdk {

// One half of a pair in both halves. The arithmetic instructions do this for free.
QC_DEVICE uint32_t both_halves(uint32_t pair, int half) {
  uint32_t result;
  if (half == 0) {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {a, a};}" : "=r"(result) : "r"(pair));
  } else {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, b};}" : "=r"(result) : "r"(pair));
  }
  return result;
}

#define QC_PAIR_OPERATIONS(type)                                                               \
  QC_DEVICE static uint32_t pack(float low, float high) {                                      \
    uint32_t pair;                                                                             \
    asm("cvt.rn." type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));               \
    return pair;                                                                               \
  }                                                                                            \
  QC_DEVICE static uint32_t fma(uint32_t a, uint32_t b, uint32_t c) {                          \
    uint32_t pair;                                                                             \
    asm("fma.rn." type "x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));            \
    return pair;                                                                               \
  }                                                                                            \
  /* acc[16 x 8] += a[16 x 16] * b[16 x 8] */                                                  \
  QC_DEVICE static void mma(float(&acc)[4], const uint32_t(&a)[4], uint32_t b0, uint32_t b1) { \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                 \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                       \
  }

#define QC_PAIR_BINARY(name, instruction)                          \
  QC_DEVICE static uint32_t name(uint32_t a, uint32_t b) {         \
    uint32_t pair;                                                 \
    asm(instruction " %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b)); \
    return pair;                                                   \
  }

struct F16 {
  static constexpr qc_dtype dtype = QC_F16;
  static constexpr int mantissa_bits = 10;
  static constexpr int exponent_bias = 15;
  QC_PAIR_OPERATIONS("f16")
  QC_PAIR_BINARY(mul, "mul.rn.f16x2")
  QC_PAIR_BINARY(sub, "sub.rn.f16x2")
};

struct BF16 {
  static constexpr qc_dtype dtype = QC_BF16;
  static constexpr int mantissa_bits = 7;
  static constexpr int exponent_bias = 127;
  QC_PAIR_OPERATIONS("bf16")
#if __CUDA_ARCH__ >= 900
  QC_PAIR_BINARY(mul, "mul.rn.bf16x2")
  QC_PAIR_BINARY(sub, "sub.rn.bf16x2")
#else
  QC_DEVICE static uint32_t mul(uint32_t a, uint32_t b) { return fma(a, b, 0x80008000U); }
  QC_DEVICE static uint32_t sub(uint32_t a, uint32_t b) { return fma(b, 0xBF80BF80U, a); }
#endif
};

#undef QC_PAIR_OPERATIONS
#undef QC_PAIR_BINARY

// 2^exponent in both halves.
template <class T>
QC_HD constexpr uint32_t pair_power_of_two(int exponent) {
  return static_cast<uint32_t>((T::exponent_bias + exponent) << T::mantissa_bits) * 0x10001U;
}

template <class Pair>
QC_DEVICE uint2 pack_quad(float4 quad) {
  return {Pair::pack(quad.x, quad.y), Pair::pack(quad.z, quad.w)};
}

}  // namespace qc::sdk
