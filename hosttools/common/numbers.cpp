#include "common/numbers.hpp"

#include <quixicore/types.hpp>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

namespace qc::host {
namespace {

constexpr uint32_t f32_sign = 0x80000000U;
constexpr uint32_t f32_infinity = 0x7F800000U;
constexpr uint32_t f16_rebias = (127U - 15U) << 23U;

// Drops the low bits of a float's pattern, rounding to nearest even. A carry moves into the exponent.
uint32_t round_off(uint32_t bits, uint32_t dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1U)) >> dropped;
}

void require_float(qc_dtype dtype) {
  if (dtype == QC_F16 || dtype == QC_BF16 || dtype == QC_F32) return;
  const char* name = qc_dtype_name(dtype);
  throw Error(QC_UNSUPPORTED_DTYPE,
              std::string("expected f16, bf16 or f32, not ") + (name != nullptr ? name : "an unknown dtype"));
}

constexpr size_t table_size = 4096;

// Normal samples of mean 0 and variance 1/2, so that the sum of two is standard normal.
std::array<float, table_size> half_variance_samples() {
  std::array<float, table_size> table{};
  Random random(0);
  constexpr size_t pairs = table_size / 2;
  for (size_t i = 0; i < pairs; ++i) {
    const double radius = std::sqrt(-std::log((static_cast<double>(i) + 0.5) / pairs));
    const double angle = 2 * std::numbers::pi * std::ldexp(static_cast<double>(random.next()), -64);
    table[2 * i] = static_cast<float>(radius * std::cos(angle));
    table[2 * i + 1] = -table[2 * i];
  }
  const double power = std::inner_product(table.begin(), table.end(), table.begin(), 0.0) / table_size;
  for (float& sample : table) sample *= static_cast<float>(std::sqrt(0.5 / power));
  return table;
}

}  // namespace

uint16_t to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits & f32_sign) >> 16U;
  const uint32_t magnitude = bits & ~f32_sign;
  if (magnitude > f32_infinity) return static_cast<uint16_t>(sign | 0x7E00U);
  if (std::fabs(value) >= 65520.0F) return static_cast<uint16_t>(sign | 0x7C00U);
  if (std::fabs(value) < 0x1p-14F) {
    // Beside 0.5 a float's step is 2^-24, that of a subnormal half, so the addition does the rounding.
    const uint32_t steps = std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    return static_cast<uint16_t>(sign | steps);
  }
  return static_cast<uint16_t>(sign | round_off(magnitude - f16_rebias, 13));
}

uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>(std::isnan(value) ? (bits >> 16U) | 0x40U : round_off(bits, 16));
}

float from_f16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16U;
  const uint32_t magnitude = bits & 0x7FFFU;
  uint32_t wide = (magnitude << 13U) + f16_rebias;
  if (magnitude >= 0x7C00U) wide |= f32_infinity;
  if (magnitude < 0x400U) wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | wide);
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16U); }

Bytes encode(std::span<const float> values, qc_dtype dtype) {
  require_float(dtype);
  if (dtype == QC_F32) {
    const auto* first = reinterpret_cast<const uint8_t*>(values.data());
    return {first, first + values.size_bytes()};
  }
  Bytes bytes(2 * values.size());
  uint8_t* to = bytes.data();
  for (const float value : values) {
    const uint16_t bits = dtype == QC_F16 ? to_f16(value) : to_bf16(value);
    std::memcpy(to, &bits, sizeof bits);
    to += sizeof bits;
  }
  return bytes;
}

std::vector<float> decode(std::span<const uint8_t> bytes, qc_dtype dtype) {
  require_float(dtype);
  std::vector<float> values(bytes.size() / qc_dtype_bytes(dtype));
  if (dtype == QC_F32) {
    if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(float));
    return values;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, &bytes[2 * i], sizeof bits);
    values[i] = dtype == QC_F16 ? from_f16(bits) : from_bf16(bits);
  }
  return values;
}

std::vector<float> round_to(std::span<const float> values, qc_dtype dtype) {
  return decode(encode(values, dtype), dtype);
}

std::vector<float> normal_values(int64_t count, uint64_t seed, float sigma) {
  static const auto table = half_variance_samples();
  std::vector<float> values(static_cast<size_t>(count));
  Random random(seed);
  for (float& value : values) {
    const uint64_t bits = random.next();
    value = sigma * (table[bits % table_size] + table[(bits >> 32U) % table_size]);
  }
  return values;
}

Bytes random_bytes(uint64_t count, uint64_t seed) {
  Bytes bytes(count);
  Random random(seed);
  for (uint64_t offset = 0; offset < count; offset += sizeof(uint64_t)) {
    const uint64_t word = random.next();
    std::memcpy(&bytes[offset], &word, std::min<uint64_t>(sizeof word, count - offset));
  }
  return bytes;
}

std::vector<int32_t> random_permutation(int64_t count, uint64_t seed) {
  std::vector<int32_t> order(static_cast<size_t>(count));
  std::iota(order.begin(), order.end(), 0);
  Random random(seed);
  for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[random.below(i + 1)]);
  return order;
}

}  // namespace qc::host
