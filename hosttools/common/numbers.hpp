// Floating-point conversion and seeded data, on the host.
#pragma once

#include <quixicore/quixicore.h>

#include <cstdint>
#include <span>
#include <vector>

namespace qc::host {

using Bytes = std::vector<uint8_t>;

// Narrowing rounds to nearest, ties to even, and overflows to infinity.
uint16_t to_f16(float value);
uint16_t to_bf16(float value);
float from_f16(uint16_t bits);
float from_bf16(uint16_t bits);

// Whole arrays of f16, bf16 or f32. Another dtype throws.
Bytes encode(std::span<const float> values, qc_dtype dtype);
std::vector<float> decode(std::span<const uint8_t> bytes, qc_dtype dtype);
std::vector<float> round_to(std::span<const float> values, qc_dtype dtype);

// SplitMix64: fast, and the same everywhere, which the standard distributions are not.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t mixed = state_ += 0x9E3779B97F4A7C15ULL;
    mixed = (mixed ^ (mixed >> 30U)) * 0xBF58476D1CE4E5B9ULL;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94D049BB133111EBULL;
    return mixed ^ (mixed >> 31U);
  }

  // In [0, limit); limit is positive.
  int64_t below(int64_t limit) { return static_cast<int64_t>(next() % static_cast<uint64_t>(limit)); }

 private:
  uint64_t state_;
};

std::vector<float> normal_values(int64_t count, uint64_t seed, float sigma = 1);
Bytes random_bytes(uint64_t count, uint64_t seed);
std::vector<int32_t> random_permutation(int64_t count, uint64_t seed);

}  // namespace qc::host
