// The description vocabulary and the prepared layout, on code widths and field orders beyond those of the
// bundled plugins.
#include <quixicore/sdk/detail/codec.hpp>

#include <random>
#include <vector>

#include "support/support.hpp"

namespace qc::sdk::detail {
namespace {

template <int Length, int Bytes, int GroupLength, class CodeField, class Value>
struct Sizes {
  static constexpr int block_length = Length;
  static constexpr int block_bytes = Bytes;
  static constexpr int group_length = GroupLength;
  using Codes = CodeField;
  using Element = Value;
};

struct Q1_0 : Sizes<128, 18, 128, Striped<2, 1>, Integer<>> {
  static constexpr const char* name = "q1_0";
  static ScaleZero group(const Block& block, int /*index*/) { return {2 * block.f16(0), 0.5F}; }
};

// Its side bytes lie on both sides of the codes.
struct Q2_K : Sizes<256, 84, 16, Striped<16, 2, 32>, Integer<>> {
  static constexpr const char* name = "q2_K";
  static ScaleOffset group(const Block& block, int index) {
    return {block.f16(80) * static_cast<float>(block.u8(index) & 15),
            -(block.f16(82) * static_cast<float>(block.u8(index) >> 4))};
  }
};

struct Q3_K : Sizes<256, 110, 16, Joined<Striped<32, 2, 32>, Striped<0, 1, 32>>, Integer<4>> {
  static constexpr const char* name = "q3_K";
  static Scale group(const Block& block, int index) {
    const uint32_t multiple =
        block.entry<Striped<96, 4, 8>>(index) + 16 * block.entry<Striped<104, 2, 4>>(index);
    return {block.f16(108) * Integer<32>::value(multiple)};
  }
};

struct Q5_1 : Sizes<32, 24, 32, Joined<Striped<8, 4, 16>, Striped<4, 1>>, Integer<>> {
  static constexpr const char* name = "q5_1";
  static ScaleOffset group(const Block& block, int /*index*/) { return {block.f16(0), block.f16(2)}; }
};

struct Mxfp6 : Sizes<32, 25, 32, BitStream<1, 6>, SmallFloat<3, 2>> {
  static constexpr const char* name = "mxfp6_e3m2";
  static Scale group(const Block& block, int /*index*/) {
    return {float_from_bits(block.u8(0) == 0 ? 0x400000 : block.u8(0) << 23)};
  }
};

struct Nvfp4 : Sizes<16, 9, 16, Striped<1, 4, 8>, SmallFloat<2, 1>> {
  static constexpr const char* name = "nvfp4";
  static Scale group(const Block& block, int /*index*/) { return {E4M3::value(block.u8(0))}; }
};

template <class F>
struct BothLayouts {
  std::vector<uint8_t> canonical;
  std::vector<uint8_t> prepared;
  Rearranging job{};

  BothLayouts(std::vector<uint8_t> bytes, int64_t cols) : canonical(std::move(bytes)) {
    const Geometry geometry = Layout<F>::geometry();
    const WeightsInfo shape{
        static_cast<int64_t>(canonical.size()) / geometry.row_bytes(cols), cols, {}, {}, 0, 0};
    prepared.assign(geometry.prepared_bytes(shape.rows, cols), 0xEE);
    job = {{shape, canonical.data(), 1, 0, false}, {shape, prepared.data(), 1, 0, true}, 0};
    for (int64_t tile = 0; tile < job.tiles_down() * geometry.units(cols); ++tile) {
      for (int lane = 0; lane < 32; ++lane) {
        prepare_lane<F>(job, 0, tile / geometry.units(cols) * tile_rows,
                        tile % geometry.units(cols) * geometry.unit_length, lane);
      }
    }
  }

  static std::string decoded(const PackedWeights& w) {
    std::vector<float> values(w.info.rows * w.info.cols);
    for (int64_t at = 0; at < std::ssize(values); at += 16)
      decode_run<F, 16>(w, 0, at / w.info.cols, at % w.info.cols, &values[at]);
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
  }
};

#define DESCRIPTIONS Q1_0, Q2_K, Q3_K, Q5_1, Mxfp6, Nvfp4

TEST_CASE_TEMPLATE("any bytes decode alike in both layouts, and come back unchanged", F, DESCRIPTIONS) {
  static_assert(check_format<F>());
  std::mt19937 random(3);
  for (int round = 0; round < 10; ++round) {
    const auto rows = static_cast<int64_t>(1 + random() % 70);
    const auto cols = static_cast<int64_t>(1 + random() % 19) * F::block_length;
    std::vector<uint8_t> bytes(rows * Layout<F>::geometry().row_bytes(cols));
    // One bit of each byte stays clear in turn, so that a scale is rarely NaN.
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random() & ~(4U << round % 5));
    BothLayouts<F> weights(bytes, cols);
    CHECK((weights.decoded(weights.job.canonical) == weights.decoded(weights.job.prepared)));

    std::fill(weights.canonical.begin(), weights.canonical.end(), 0xEE);
    for (int64_t at = 0; at < rows * cols; at += F::block_length)
      unprepare_block<F>(weights.job, 0, at / cols, at % cols);
    CHECK((weights.canonical == bytes));
  }
}

TEST_SUITE("data") {
  TEST_CASE_TEMPLATE("a description decodes the reference vectors bit for bit", F, DESCRIPTIONS) {
    const auto folder = test::outside_data(std::filesystem::path("vectors") / F::name);
    if (!folder) return;
    const std::string bytes = test::read_file(*folder / "random.bin");
    const BothLayouts<F> weights({bytes.begin(), bytes.end()}, 1024);
    CHECK((weights.decoded(weights.job.prepared) == test::read_file(*folder / "random.f32")));
  }
}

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

}  // namespace
}  // namespace qc::sdk::detail
