// The host helpers by which everything else is judged.
#include "common/samples.hpp"
#include "common/timing.hpp"
#include "devices.hpp"

#include <cmath>

namespace qc::test {
namespace {

// Every finite value comes back, and each midpoint goes to the even neighbour.
void check_rounding(uint16_t (*narrow)(float), float (*widen)(uint16_t), uint16_t infinity) {
  int wrong = 0;
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float value = widen(bits);
    const float middle = value + (widen(bits + 1) - value) / 2;
    const bool right = narrow(value) == bits && narrow(-value) == (bits | 0x8000) &&
                       narrow(middle) == bits + bits % 2 && narrow(std::nextafter(middle, 0.0F)) == bits &&
                       narrow(std::nextafter(middle, INFINITY)) == bits + 1;
    wrong += right ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(narrow(INFINITY) == infinity);
  CHECK(widen(infinity) == INFINITY);
  CHECK(std::isnan(widen(narrow(NAN))));
}

TEST_CASE("f16 and bf16 round to nearest even") {
  CHECK(host::from_f16(0x3C00) == 1);
  CHECK(host::from_f16(0x0001) == 0x1p-24F);
  CHECK(host::from_f16(0xFBFF) == -65504);
  CHECK(host::to_f16(65519.0F) == 0x7BFF);
  CHECK(host::to_f16(65520.0F) == 0x7C00);
  CHECK(host::from_bf16(0xC049) == -3.140625F);
  check_rounding(host::to_f16, host::from_f16, 0x7C00);
  check_rounding(host::to_bf16, host::from_bf16, 0x7F80);
}

TEST_CASE("seeded values are repeatable and normal") {
  const std::vector<float> values = host::normal_values(1 << 20, 7, 2);
  CHECK(values == host::normal_values(1 << 20, 7, 2));
  CHECK(values != host::normal_values(1 << 20, 8, 2));
  const auto moment = [&](int power) {
    double sum = 0;
    for (const float value : values) sum += std::pow(value / 2, power);
    return sum / static_cast<double>(values.size());
  };
  CHECK(std::fabs(moment(1)) < 0.005);
  CHECK(std::fabs(moment(2) - 1) < 0.005);
  CHECK(std::fabs(moment(4) - 3) < 0.1);
}

TEST_CASE("the reference product multiplies by the transpose") {
  const std::vector<float> x{1, 2, 3, 4, 5, 6};
  const std::vector<float> w{1, 0, -1, 0.5F, 0.5F, 0.5F};
  CHECK(host::reference_product(x, w, 3) == std::vector<double>{-2, 3, -2, 7.5});
}

TEST_CASE("a row is judged by its own size, unless it is short") {
  std::vector<double> expected(128, 100);
  std::fill(expected.begin() + 64, expected.end(), 1);
  std::vector<float> actual(expected.begin(), expected.end());
  actual[70] = 3;
  const host::RowError error = host::row_error(actual, expected, 64);
  CHECK(error.row == 1);
  CHECK(error.relative == 0.25);
  CHECK(error.max_absolute == 2);
  actual[0] = NAN;
  CHECK(host::row_error(actual, expected, 64).relative == INFINITY);
  CHECK(host::row_error(std::vector{0.5F}, std::vector{0.0}, 1, 4).relative == 0.125);
}

TEST_CASE("timings are summarised by their quantiles") {
  const host::Timing timing = host::summarize({6, 1, 5, 2, 4, 3}, 8);
  CHECK(timing.median_ms == 3.5);
  CHECK(timing.p20_ms == doctest::Approx(2));
  CHECK(timing.p80_ms == doctest::Approx(5));
  CHECK(timing.cv == doctest::Approx(std::sqrt(35.0 / 12) / 3.5));
}

ON_BOTH_DEVICES("repeated memory is recognised until a byte changes") {
  const host::Bytes pattern = host::random_bytes(37, 1);
  const Buffer memory = registry().allocate(device, 1000);
  memory.write(pattern.data(), pattern.size());
  const host::Stream stream(registry(), device);
  stream.repeat(memory.data(), pattern.size(), memory.bytes());
  stream.synchronize();
  CHECK(host::read_bytes(memory)[500] == pattern[500 % 37]);
  CHECK(host::repeats(memory, pattern));
  const uint8_t other = ~pattern[999 % 37];
  memory.write(&other, 1, 999);
  CHECK_FALSE(host::repeats(memory, pattern));
}

ON_BOTH_DEVICES("cold copies of weights are equal, and on a GPU larger than its cache") {
  const host::OwnedWeights weights = normal_weights(formats_with("quantize", cpu)[0], {256, 1024}, 1);
  const host::ColdWeights copies(registry(), weights.to(registry(), device));
  CHECK_SAME_BYTES(host::read_bytes(host::dequantize(registry(), copies[copies.count() - 1]).buffer()),
                   host::read_bytes(host::dequantize(registry(), weights.view()).buffer()));
  if (device.type == QC_CUDA) CHECK(copies.count() * weights.buffer().bytes() >= uint64_t{400} << 20U);
}

}  // namespace
}  // namespace qc::test
