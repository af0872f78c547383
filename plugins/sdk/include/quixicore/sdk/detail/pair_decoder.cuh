// Turns one pair of codes in a lane's words into two 16-bit floats, for each kind of element.
//
// A decoder returns (value - centre) / gain. The group's scale and offset make up for both.
#pragma once

#include <quixicore/sdk/cuda/pairs.cuh>
#include <quixicore/sdk/format/elements.hpp>

namespace qc::sdk::detail {

// `bits` ones from bit `place` up, in both halves.
QC_DEVICE constexpr uint32_t pair_mask(int bits, int place) {
  return (((1U << bits) - 1) << place) * 0x10001U;
}

template <class Element, int Bits, class T, bool HasOffset>
struct PairDecoder;

// A code ORed into the mantissa of a power of two is that power plus the code, so one logic instruction
// and one exact subtraction convert two integers.
template <int Zero, int Bits, class T, bool HasOffset>
struct PairDecoder<Integer<Zero>, Bits, T, HasOffset> {
  // Centred codes keep the rounding error of a 16-bit scale and offset proportional to the weight.
  static constexpr int subtracted = HasOffset ? 1 << (Bits - 1) : Zero;
  static constexpr float centre = subtracted - Zero;
  static constexpr float gain = 1;
  static_assert(Zero >= 0 && Zero < 1 << Bits, "an Integer's zero must be one of its codes");

  QC_DEVICE static uint32_t decode(const uint32_t (&words)[2 * Bits], int pair) {
    const int word = pair * Bits / 16;
    const int position = pair * Bits % 16;
    if constexpr (Bits > T::mantissa_bits) {
      return decode_wide(words[word] >> position);
    } else {
      if (position + Bits > 16) {
        const int low_bits = 16 - position;
        const uint32_t low = mask_or(words[word] >> position, pair_mask(low_bits, 0), magic(0));
        return subtract(mask_or(words[word + 1] << low_bits, pair_mask(Bits - low_bits, low_bits), low), 0);
      }
      // A code may lie anywhere in the mantissa, so neighbouring pairs share one shift.
      constexpr int places = T::mantissa_bits - Bits + 1;
      const int place = position % places;
      return subtract(mask_or(words[word] >> (position - place), pair_mask(Bits, place), magic(place)),
                      place);
    }
  }

 private:
  // The power of two whose mantissa bit `place` is worth 1.
  QC_DEVICE static constexpr uint32_t magic(int place) {
    return pair_power_of_two<T>(T::mantissa_bits - place);
  }

  QC_DEVICE static uint32_t subtract(uint32_t biased, int place) {
    return T::sub(biased, magic(place) | (subtracted << place) * 0x10001U);
  }

  // Eight bits do not fit bf16's mantissa. The low seven give 128 + low; the top one chooses between
  // subtracting 128 and 256, whose patterns differ in just that bit.
  QC_DEVICE static uint32_t decode_wide(uint32_t codes) {
    uint32_t top;
    asm("lop3.b32 %0, %1, %2, %3, 0xAE;"
        : "=r"(top)
        : "r"(codes), "r"(pair_mask(1, 7)), "r"(magic(0)));  // (~a & b) | c
    const uint32_t centred = T::sub(mask_or(codes, pair_mask(7, 0), magic(0)), top);
    if constexpr (subtracted == 128) return centred;
    return T::sub(centred, T::pack(subtracted - 128, subtracted - 128));
  }
};

// The fields move to the bottom of the 16-bit float's exponent and the top of its mantissa, which gives
// the value times a power of two, subnormals included.
template <int ExponentBits, int MantissaBits, bool TopIsNan, int Bits, class T, bool HasOffset>
struct PairDecoder<SmallFloat<ExponentBits, MantissaBits, TopIsNan>, Bits, T, HasOffset> {
  static_assert(Bits == 1 + ExponentBits + MantissaBits, "the codes must be as wide as their SmallFloat");
  static_assert(ExponentBits < 5, "a SmallFloat has at most 4 exponent bits");

  static constexpr int bias = SmallFloat<ExponentBits, MantissaBits>::bias;
  static constexpr int missing_exponent = T::exponent_bias - bias;
  // The scale can make up for that power when it would overflow no sooner than the largest weight. It is
  // then also further from f16's subnormals.
  static constexpr bool scale_makes_up = missing_exponent <= bias + 1;
  static constexpr float centre = 0;
  static constexpr float gain = 1 << (scale_makes_up ? missing_exponent : 0);

  QC_DEVICE static uint32_t decode(const uint32_t (&words)[2 * Bits], int pair) {
    const int word = pair * Bits / 16;
    const int position = pair * Bits % 16;
    uint32_t codes = words[word] >> position;
    if (position + Bits > 16) {
      const uint32_t low = pair_mask(16 - position, 0);
      codes = (codes & low) | (words[word + 1] << (16 - position) & ~low);
    }
    constexpr int place = T::mantissa_bits - MantissaBits;
    const uint32_t small =
        (codes << place & pair_mask(Bits - 1, place)) | (codes << (16 - Bits) & pair_mask(1, 15));
    return scale_makes_up ? small : T::mul(small, pair_power_of_two<T>(missing_exponent));
  }
};

}  // namespace qc::sdk::detail
