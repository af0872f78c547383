// Eight neighbouring values in a thread's registers, and their 8-bit codes.
#pragma once

#include <kernels/common/act_quant.hpp>
#include <kernels/common/arguments.hpp>
#include <quixicore/sdk/cuda/floats.cuh>

namespace qc::kernels {

// With values below this, and scales between it and its inverse, no step of ChunkEncoder overflows.
inline constexpr float moderate = 0x1p60F;

template <qc_dtype Dtype>
using PairOf = std::conditional_t<Dtype == QC_F16, F16, BF16>;

template <qc_dtype Dtype>
struct Chunk {
  uint4 parts[float_bytes(Dtype) / 2];

  QC_DEVICE static Chunk of(const float* values) {
    Chunk chunk;
    auto* words = reinterpret_cast<uint32_t*>(chunk.parts);
    QC_UNROLL
    for (int i = 0; i < sizeof chunk / 4; ++i)
      words[i] =
          Dtype == QC_F32 ? float_bits(values[i]) : PairOf<Dtype>::pack(values[2 * i], values[2 * i + 1]);
    return chunk;
  }

  QC_DEVICE float operator[](int i) const {
    const uint32_t word = reinterpret_cast<const uint32_t*>(parts)[i * float_bytes(Dtype) / 4];
    if constexpr (Dtype == QC_F32) return float_from_bits(word);
    return half_of<PairOf<Dtype>>(word, i % 2);
  }
};

// QuantRule::encode for moderate values, in half the instructions.
class ChunkEncoder {
 public:
  QC_DEVICE static bool serves(Scaling by) {
    return by.scale > 1 / moderate && by.scale < moderate && fabsf(static_cast<float>(by.zero)) < 0x1p20F;
  }

  QC_DEVICE ChunkEncoder(const QuantRule& rule, Scaling by)
      : rule_(rule), scale_(by.scale), inverse_(1 / by.scale), zero_(static_cast<float>(by.zero)) {}
  QC_DEVICE ChunkEncoder(const QuantRule& rule, float scale, float inverse)
      : rule_(rule), scale_(scale), inverse_(inverse), zero_(0) {}

  template <class Values>
  QC_DEVICE uint2 operator()(const Values& values) const {
    float quotients[chunk_length];
    QC_UNROLL
    for (int i = 0; i < chunk_length; ++i) quotients[i] = divide(values[i]);
    if (rule_.codes == QC_I8) return {integers(quotients), integers(quotients + 4)};
    if (rule_.codes == QC_E4M3) return {floats<QC_E4M3>(quotients), floats<QC_E4M3>(quotients + 4)};
    return {floats<QC_E5M2>(quotients), floats<QC_E5M2>(quotients + 4)};
  }

 private:
  // Correcting the estimate by its exact remainder rounds as a division does. These signs keep -0.
  QC_DEVICE float divide(float value) const {
    const float estimate = value * inverse_;
    return fmaf(-fmaf(estimate, scale_, -value), inverse_, estimate);
  }

  QC_DEVICE uint32_t integers(const float* quotients) const {
    // Adding this rounds to an integer, and leaves it in the low bits. The zero comes after, or it would move
    // ties.
    constexpr float integers_only = 0x1.8p23F;
    uint32_t codes[4];
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float within = fminf(fmaxf(quotients[i], rule_.lowest_integer() - zero_), 127 - zero_);
      codes[i] = float_bits(within + integers_only + zero_);
    }
    return __byte_perm(__byte_perm(codes[0], codes[1], 0x40), __byte_perm(codes[2], codes[3], 0x40), 0x5410);
  }

  template <qc_dtype Codes>
  QC_DEVICE static uint32_t floats(const float* quotients) {
    return float_pair<Codes>(quotients[0], quotients[1]) | float_pair<Codes>(quotients[2], quotients[3])
                                                               << 16;
  }

  template <qc_dtype Codes>
  QC_DEVICE static uint32_t float_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
    uint16_t pair;
    if constexpr (Codes == QC_E4M3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    }
    return pair;
#else
    return float_to_fp8(low, Codes) | float_to_fp8(high, Codes) << 8;
#endif
  }

  QuantRule rule_;
  float scale_, inverse_, zero_;
};

}  // namespace qc::kernels
