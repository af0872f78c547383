// The contract's counter-based random numbers: the same bits on every backend.
#pragma once

#include <quixicore/sdk/numbers.hpp>

namespace qc::sdk {

QC_HD constexpr uint32_t random_bits(uint32_t seed, uint32_t a, uint32_t b) {
  uint32_t x = seed * 0x9E3779B9U + a * 0x85EBCA77U + b * 0xC2B2AE3DU;
  x = (x ^ x >> 16) * 0x7FEB352DU;
  x = (x ^ x >> 15) * 0x846CA68BU;
  return x ^ x >> 16;
}

// In [0, 1).
QC_HD float random_uniform(uint32_t seed, uint32_t a, uint32_t b) {
  return static_cast<float>(random_bits(seed, a, b) >> 8) * 0x1p-24F;
}

QC_HD float random_gumbel(uint32_t seed, uint32_t a, uint32_t b) {
  return -logf(-logf(larger(random_uniform(seed, a, b), 1e-20F)));
}

}  // namespace qc::sdk
