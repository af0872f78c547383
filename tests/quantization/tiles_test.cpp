// The choice of tiles for the dense matmuls, which needs no GPU.
#include <kernels/dense/tiles.hpp>

#include "common/numbers.hpp"
#include "support/support.hpp"
#include "tile_shapes.hpp"

#include <set>

namespace qc::kernels::dense {
namespace {

constexpr int multiprocessors = 132;
constexpr int shared_limit = 227 << 10;

Extents product_of(test::Extents extents) { return {extents.m, extents.n}; }

HopperTiling int8_tiling(Extents product) {
  return choose_hopper_tiling(Operands::int8, product, multiprocessors, shared_limit);
}

TEST_CASE("every Hopper tiling is one that the kernel can run") {
  host::Random random(1);
  const auto extent = [&] { return static_cast<int32_t>(1 + random.below(int64_t{2} << random.below(18))); };
  for (int trial = 0; trial < 5000; ++trial) {
    Extents product = product_of({extent(), extent(), 128});
    const auto count = static_cast<int>(1 + random.below(144));
    INFO(product.tokens, " x ", product.rows, " on ", count);
    const auto operands = static_cast<Operands>(trial % 3);
    const bool transposed = operands == Operands::halves && trial % 2 == 0;
    product.x_is_transposed = transposed;
    product.w_is_transposed = operands == Operands::halves && trial % 4 < 2;
    const HopperTiling tiling = choose_hopper_tiling(operands, product, count, shared_limit);
    REQUIRE(!(transposed && tiling.row_blocks > 1));
    REQUIRE(!(product.w_is_transposed && tiling.token_blocks > 1));
    REQUIRE((has_hopper_tile(operands, tiling.rows) && (!transposed || tiling.tokens % square_lines == 0)));
    REQUIRE(tiling.shared_bytes() <= shared_limit);
    REQUIRE((tiling.stages >= 2 && tiling.stages <= HopperTiling::most_stages && tiling.band >= 1));
    REQUIRE((tiling.token_box() % 8 == 0 && tiling.row_box() % 8 == 0 && tiling.cluster_blocks() <= 2));
    REQUIRE((tiling.tokens == 64 || tiling.tokens == 128 || tiling.tokens >= product.tokens));
    const int blocks = tiling.resident_blocks(product, count);
    REQUIRE((blocks > 0 && blocks % tiling.cluster_blocks() == 0));
  }
}

TEST_CASE("prefill takes the largest tiles in pairs, and decode fills the GPU") {
  const HopperTiling prefill = int8_tiling({2048, 4096});
  CHECK((prefill.tokens == 128 && prefill.rows == 256 && prefill.token_blocks == 2 && prefill.stages == 4));
  const Extents decode = product_of({1, 4096, 4096});
  CHECK(int8_tiling(decode).all_blocks(decode) == 128);
}

TEST_CASE("192 rows are taken where 256 would leave the last wave nearly empty") {
  CHECK(choose_hopper_tiling(Operands::halves, {3072, 3072}, multiprocessors, shared_limit).rows == 192);
  CHECK(choose_hopper_tiling(Operands::halves, {4096, 4096}, multiprocessors, shared_limit).rows == 256);
}

TEST_CASE("the Ampere tiles fit in 99 KiB") {
  for (const Operands operands : {Operands::int8, Operands::e4m3, Operands::halves}) {
    for (const bool is_large : {false, true})
      CHECK(ampere_tile(operands, is_large).shared_bytes() <= 99 << 10);
  }
}

TEST_CASE("the shapes of the GPU test reach every tile and pairing") {
  std::set<int> rows, tokens;
  std::set<bool> ampere;
  std::set<std::pair<int, int>> pairings;
  for (const test::Extents extents : test::tile_shapes) {
    const HopperTiling tiling = int8_tiling(product_of(extents));
    rows.insert(tiling.rows);
    tokens.insert(tiling.tokens);
    pairings.emplace(tiling.token_blocks, tiling.row_blocks);
    ampere.insert(takes_large_ampere_tile(product_of(extents), multiprocessors));
  }
  for (const int each : hopper_tile_rows) CHECK(rows.contains(each) == has_hopper_tile(Operands::int8, each));
  CHECK(tokens == std::set{16, 32, 48, 64, 128});
  CHECK(pairings.size() == 3);
  CHECK(ampere.size() == 2);
}

}  // namespace
}  // namespace qc::kernels::dense
