// Widens floats of more than 4 bits, a pair at a time.
#pragma once

#include <kernels/qgemm/dequant/common.cuh>

namespace qc::kernels {

// The fields move to the bottom of the 16-bit float's exponent and the top of its mantissa, which gives
// the value times a power of two, subnormals included.
template <class F, class T>
class FloatDecoder : public DecoderDefaults {
  using Element = typename F::Element;
  static constexpr int bits = Element::bits;
  static constexpr int missing_exponent = T::exponent_bias - Element::bias;
  // The scale can make up for that power when it would overflow no sooner than the largest weight. It is
  // then also further from f16's subnormals.
  static constexpr bool scale_makes_up = missing_exponent <= Element::bias + 1;

 public:
  static constexpr float gain = 1 << (scale_makes_up ? missing_exponent : 0);

  QC_DEVICE explicit FloatDecoder(uint32_t /*memory*/) {}

  QC_DEVICE void load(const uint8_t* codes, const TileBlocks<F>& /*blocks*/) { words_.load(codes); }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint32_t small = small_pair(4 * step + i);
      a[i] = scale_makes_up ? small : T::mul(small, pair_power_of_two<T>(missing_exponent));
    }
  }

 private:
  // The sign must move further than the rest. Adding a multiple of it carries it there, and a multiply-add
  // does not queue for the logic k-block as a second shift and mask would.
  QC_DEVICE uint32_t small_pair(int pair) const {
    constexpr int place = T::mantissa_bits - Element::mantissa_bits;
    constexpr int gap = 16 - bits - place;
    const int word = pair * bits / 16;
    const int position = pair * bits % 16;
    const auto moved = [&](uint32_t codes, int left) { return left >= 0 ? codes << left : codes >> -left; };
    const int low_bits = smaller(bits, 16 - position);
    uint32_t codes = moved(words_.of[word], place - position) & pair_mask(low_bits, place);
    if (low_bits < bits) {
      codes = mask_or(words_.of[word + 1] << (place + low_bits), pair_mask(bits - low_bits, place + low_bits),
                      codes);
    }
    return codes + (codes & pair_mask(1, place + bits - 1)) * ((1U << gap) - 1);
  }

  LaneWords<PackingOf<F>> words_;
};

}  // namespace qc::kernels
