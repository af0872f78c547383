// The description vocabulary and the prepared layout, on code widths and field orders beyond those of the
// bundled plugins.
#include <kernels/qgemm/layout/prepare.hpp>
#include <quixicore/sdk/format.hpp>

#include <cstring>
#include <random>
#include <vector>

#include "support/support.hpp"

namespace qc::kernels {
namespace {

template <int Length, int Bytes, int GroupLength, class CodeField, class Value>
struct Sizes {
  static constexpr int block_length = Length;
  static constexpr int block_bytes = Bytes;
  static constexpr int group_length = GroupLength;
  using Codes = CodeField;
  using Element = Value;
};

struct SevenBits : Sizes<64, 60, 32, BitStream<4, 7>, Integer<64>> {
  static Scale group(const Block& block, int index) { return {block.f16(2 * index)}; }
};

constexpr float eight_values[] = {-5, -3, -1, 0, 0.5F, 2, 4, 9};

// Its side bytes lie on both sides of the codes, whose pairs cross words.
struct ThreeBitTable : Sizes<16, 9, 16, BitStream<1, 3>, Table<eight_values>> {
  static ScaleOffset group(const Block& block, int /*index*/) {
    return {static_cast<float>(block.i8(0)), block.f16(7)};
  }
};

struct RowTables : Sizes<128, 64, 128, Striped<0, 4, 2>, Codebook> {
  static Scale group(const Block& /*block*/, int /*index*/) { return {1}; }
  static float entry(const Place& place, int code) { return static_cast<float>(place.row * 16 + code); }
};

constexpr float four_levels[] = {1, 2, 5, 7};
constexpr auto made_up_rows = [] {
  Array<uint32_t, 512> rows{};
  for (uint32_t i = 0; i < 512; ++i) rows.entries[i] = i * 0x9E3779B9U >> 2 & 0x33333333U;
  return rows;
}();

struct ShortLattice : Sizes<32, 10, 32, BitStream<2, 9>, Lattice<four_levels, made_up_rows, 8>> {
  using Signs = Spaced<6, 7, 4, 4, 4>;
  static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }
};

struct TallBlocks {
  static constexpr int block_rows = 4;
  static constexpr int block_length = 16;
  static constexpr int block_bytes = 21;
  static void decode(const Block& block, float* weights) {
    for (int i = 0; i < 64; ++i)
      weights[i] = static_cast<float>(block.i8(i / 16) * block.i8(4 + i % 16) + block.i8(20));
  }
};

// Its sub-scales cross bytes.
struct SixBitScales : Sizes<64, 37, 16, Striped<5, 4, 32>, Integer<8>> {
  static Scale group(const Block& block, int index) {
    return {block.f16(0) * static_cast<float>(block.entry<BitStream<2, 6>>(index))};
  }
};

template <class F>
struct BothLayouts {
  std::vector<uint8_t> canonical;
  std::vector<uint8_t> prepared;
  Rearranging job{};

  BothLayouts(std::vector<uint8_t> bytes, int64_t cols) : canonical(std::move(bytes)) {
    const Geometry geometry = Layout<F>::geometry();
    const WeightsInfo shape{
        std::ssize(canonical) / geometry.block_offset(geometry.block_rows, 0, cols) * geometry.block_rows,
        cols,
        {},
        {},
        0,
        0};
    prepared.assign(geometry.prepared_bytes(shape.rows, cols), 0xEE);
    job = {{shape, canonical.data(), 1, 0, false}, {shape, prepared.data(), 1, 0, true}, 0};
    for (int64_t tile = 0; tile < job.tiles_down() * geometry.k_blocks(cols); ++tile) {
      for (int lane = 0; lane < 32; ++lane) {
        prepare_lane<F>(job, 0, tile / geometry.k_blocks(cols) * tile_rows,
                        tile % geometry.k_blocks(cols) * geometry.k_block_cols, lane);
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

TEST_CASE_TEMPLATE("any bytes decode alike in both layouts, and come back unchanged", F, SevenBits,
                   ThreeBitTable, RowTables, ShortLattice, TallBlocks, SixBitScales) {
  static_assert(first_mistake<F>() == Mistake::none);
  std::mt19937 random(3);
  for (int round = 0; round < 10; ++round) {
    const auto rows = static_cast<int64_t>(1 + random() % 70) * block_rows_of<F>;
    const auto cols = static_cast<int64_t>(1 + random() % 19) * F::block_length;
    std::vector<uint8_t> bytes(Layout<F>::geometry().block_offset(rows, 0, cols));
    // One bit of each byte stays clear in turn, so that a scale is rarely NaN.
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random() & ~(4U << round % 5));
    BothLayouts<F> weights(bytes, cols);
    CHECK((weights.decoded(weights.job.canonical) == weights.decoded(weights.job.prepared)));

    std::fill(weights.canonical.begin(), weights.canonical.end(), 0xEE);
    for (int64_t at = 0; at < rows / block_rows_of<F> * cols; at += F::block_length)
      unprepare_block<F>(weights.job, 0, at / cols * block_rows_of<F>, at % cols);
    CHECK((weights.canonical == bytes));
  }
}

TEST_CASE("sub-scales may be a stream of bits") {
  std::vector<uint8_t> block(SixBitScales::block_bytes, 0x99);  // codes of 1
  const uint32_t scales = 5 | 63 << 6 | 33 << 12 | 18 << 18;
  const uint16_t one = 0x3C00;
  std::memcpy(block.data(), &one, sizeof one);
  std::memcpy(&block[2], &scales, 3);
  const BothLayouts<SixBitScales> weights(block, SixBitScales::block_length);
  std::vector<float> expected;
  for (const float scale : {5.0F, 63.0F, 33.0F, 18.0F}) expected.insert(expected.end(), 16, scale);
  const std::string bytes(reinterpret_cast<const char*>(expected.data()), expected.size() * sizeof(float));
  CHECK((weights.decoded(weights.job.canonical) == bytes));
  CHECK((weights.decoded(weights.job.prepared) == bytes));
}

}  // namespace
}  // namespace qc::kernels
