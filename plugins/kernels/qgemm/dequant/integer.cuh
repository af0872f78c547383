// Turns a pair of integer codes into two 16-bit floats by logic and exact arithmetic.
#pragma once

#include <kernels/qgemm/dequant/common.cuh>

namespace qc::kernels {

// A code ORed into the mantissa of a power of two is that power plus the code, so one logic instruction
// and one exact subtraction convert two integers.
template <class F, class T, DequantMode Mode>
class IntegerDecoder : public DecoderDefaults {
  static constexpr int bits = F::Codes::bits;
  // The caller can subtract from a whole group's sum instead, if every step has its codes in the same places.
  static constexpr bool leaves_bias = Mode == DequantMode::unscaled && bits <= T::mantissa_bits;
  // Of a step's four registers, so many then share one shift.
  static constexpr int places = 4 * bits <= T::mantissa_bits ? 4 : 2 * bits <= T::mantissa_bits ? 2 : 1;
  // The scale of many levels is small, and f16 loses the digits of one that is stored more widely. So such
  // values are brought to the range of four bits.
  static constexpr bool may_have_f32_scale =
      HasPlanes<F> ||
      Layout<F>::side_bytes * F::group_length >= (4 + GroupOf<F>::has_offset) * F::block_length;
  static constexpr int gain_bits =
      T::dtype == QC_F16 && !leaves_bias && may_have_f32_scale ? larger(bits - 4, 0) : 0;

 public:
  static constexpr float gain = 1 << gain_bits;
  static constexpr float centre = leaves_bias ? 0 : centre_value<F>;  // Such sums are in f32.
  static constexpr int subtracted = static_cast<int>(centre) + F::Element::zero;

  QC_DEVICE static constexpr float excess(int index) {
    return leaves_bias ? (1 << (T::mantissa_bits - index % places * bits)) + subtracted : 0;
  }

  QC_DEVICE explicit IntegerDecoder(uint32_t /*memory*/) {}

  QC_DEVICE void load(const uint8_t* codes, const TileBlocks<F>& /*blocks*/) { words_.load(codes); }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (bits > T::mantissa_bits) {
        a[i] = decode_wide(words_.of[2 * step + i / 2] >> i % 2 * 8);
      } else {
        const Biased pair = biased(4 * step + i);
        a[i] = leaves_bias ? pair.values : T::sub(pair.values, pair.bias);
      }
    }
  }

  // Adds whole numbers too, for free: those of the lane's two rows are the halves of `raise`.
  QC_DEVICE void decode_raised(int step, uint32_t raise, uint32_t (&a)[4]) const {
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Biased pair = biased(4 * step + i);
      a[i] = T::sub(pair.values, both_halves(T::sub(pair.bias, raise), i % 2));
    }
  }

 private:
  struct Biased {
    uint32_t values;
    uint32_t bias;
  };

  // The power of two whose mantissa bit `place` is worth 1 / gain.
  QC_DEVICE static constexpr uint32_t magic(int place) {
    return pair_power_of_two<T>(T::mantissa_bits - place - gain_bits);
  }

  QC_DEVICE static constexpr uint32_t bias(int place) {
    return magic(place) | (subtracted << place) * 0x10001U;
  }

  QC_DEVICE Biased biased(int pair) const {
    const int word = pair * bits / 16;
    const int position = pair * bits % 16;
    const int low_bits = smaller(bits, 16 - position);
    // A code may lie anywhere in the mantissa, so neighbouring pairs share one shift.
    const int place = leaves_bias       ? pair % places * bits
                      : low_bits < bits ? 0
                                        : position % (T::mantissa_bits - bits + 1);
    const uint32_t moved = words_.of[word] >> larger(position - place, 0) << larger(place - position, 0);
    const uint32_t low = mask_or(moved, pair_mask(low_bits, place), magic(place));
    if (low_bits == bits) return {low, bias(place)};
    const int high_place = place + low_bits;
    return {mask_or(words_.of[word + 1] << high_place, pair_mask(bits - low_bits, high_place), low),
            bias(place)};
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

  LaneWords<PackingOf<F>> words_;
};

}  // namespace qc::kernels
