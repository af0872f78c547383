// Single instructions on floats that CUDA's plain headers do not offer.
#pragma once

#include <quixicore/sdk/cuda/pairs.cuh>

namespace qc::sdk {

// Within two units of the last place. Subnormal results are zero.
QC_DEVICE float quick_exp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// One half of a pair of F16 or BF16.
template <class T>
QC_DEVICE float half_of(uint32_t pair, int half) {
  if constexpr (T::dtype == QC_BF16) return float_from_bits(half == 0 ? pair << 16 : pair & 0xFFFF0000U);
  return f16_to_float(static_cast<uint16_t>(pair >> 16 * half));
}

// Bytes 2 * half and 2 * half + 1 of a word, as a pair of f16.
QC_DEVICE uint32_t e4m3_pair_to_f16(uint32_t codes, int half) {
#if __CUDA_ARCH__ >= 890
  uint32_t pair;
  uint16_t halves[2];  // The instruction can take either, but ptxas would not see that in a shift.
  memcpy(halves, &codes, sizeof codes);
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(half == 0 ? halves[0] : halves[1]));
  return pair;
#else
  const uint32_t high_bytes = __byte_perm(codes, 0, half == 0 ? 0x1404 : 0x3424);
  const uint32_t magnitudes = high_bytes >> 1 & 0x3F803F80U;
  const uint32_t nan = (magnitudes + 0x00800080U) & 0x40004000U;  // Only code 0x7F carries into this bit.
  return F16::mul(magnitudes | nan | (high_bytes & 0x80008000U), pair_power_of_two<F16>(8));
#endif
}

}  // namespace qc::sdk
