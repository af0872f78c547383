// The contract's dropout mask, which is never stored.
#pragma once

#include <kernels/common/arguments.hpp>
#include <quixicore/sdk/random.hpp>

namespace qc::kernels {

struct Dropout {
  float probability = 0;
  float gain = 1;
  uint32_t threshold = 0;  // the least random bits whose uniform number is at least the probability
  uint32_t seed = 0;
  View seed_on_device;

  // `name` is the probability's attribute.
  static Dropout read(Arguments& in, const char* name) {
    const float p = in.real(name);
    if (p >= 1) throw Error(QC_INVALID_ARGUMENT, std::string(name) + " is 1, but must be less");
    return {p, 1 / (1 - p), static_cast<uint32_t>(ceilf(p * 0x1p24F)) << 8,
            static_cast<uint32_t>(in.integer("seed")), in.view("seed")};
  }

  [[nodiscard]] QC_HD uint32_t key() const {
    return seed_on_device.present() ? seed_on_device.at<uint32_t>() : seed;
  }

  // Of the element at that flat index. One that is dropped becomes 0, even if it was not finite.
  [[nodiscard]] QC_HD float apply(float value, uint32_t key, uint64_t index) const {
    const uint32_t bits = random_bits(key, static_cast<uint32_t>(index), static_cast<uint32_t>(index >> 32));
    return bits >= threshold ? value * gain : 0;
  }
};

}  // namespace qc::kernels
