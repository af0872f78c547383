// Scalar conversions and elements.
#include <quixicore/sdk/format/elements.hpp>

#include "support/support.hpp"

namespace qc::sdk {
namespace {

TEST_CASE("f16 conversion is exact one way and rounds to even the other") {
  CHECK(f16_to_float(0x3C00) == 1);
  CHECK(f16_to_float(0x0001) == 0x1p-24F);
  CHECK(f16_to_float(0xFBFF) == -65504);
  CHECK(float_to_f16(65520) == 0x7C00);
  for (uint16_t half = 0; half < 0x7BFF; ++half) {
    const float middle = (f16_to_float(half) + f16_to_float(half + 1)) / 2;
    REQUIRE(float_to_f16(f16_to_float(half)) == half);
    REQUIRE(float_to_f16(middle) == half + half % 2);
    REQUIRE(float_to_f16(std::nextafter(middle, 0.0F)) == half);
    REQUIRE(float_to_f16(-std::nextafter(middle, INFINITY)) == (0x8000 | (half + 1)));
  }
}

TEST_CASE("a small float's nearest code saturates, and breaks ties toward zero") {
  CHECK(E4M3::value(E4M3::nearest(1e9F)) == 448);
  CHECK(std::isnan(E4M3::value(0x7F)));
  CHECK(E4M3::nearest(-1e-9F) == 0);
  for (uint32_t code = 1; code <= E4M3::largest_code; ++code) {
    const float middle = (E4M3::value(code - 1) + E4M3::value(code)) / 2;
    REQUIRE(E4M3::nearest(middle) == code - 1);
    REQUIRE(E4M3::nearest(-std::nextafter(middle, INFINITY)) == (code | 0x80));
  }
}

TEST_CASE("the contract's rounding breaks ties to even, and keeps the sign of zero") {
  CHECK(E2M1::nearest_even(-0.1F) == 8);
  CHECK(E2M1::nearest_even(100) == 7);
  for (uint32_t code = 1; code <= E2M1::largest_code; ++code)
    CHECK(E2M1::nearest_even((E2M1::value(code - 1) + E2M1::value(code)) / 2) == (code & ~1U));
}

TEST_CASE("E5M2 is the top byte of an f16, specials included") {
  for (uint32_t code = 0; code < 256; ++code) {
    const float half = f16_to_float(code << 8);
    CHECK((std::isnan(half) ? std::isnan(E5M2::value(code))
                            : float_bits(E5M2::value(code)) == float_bits(half)));
  }
  CHECK(E5M2::value(E5M2::nearest(1e30F)) == 57344);
}

TEST_CASE("the quick reading of an E4M3 scale is exact") {
  for (uint32_t code = 0; code <= E4M3::largest_code; ++code)
    CHECK(e4m3_scale_to_float(code) == E4M3::value(code));
}

}  // namespace
}  // namespace qc::sdk
