// The choice of tiles for the int8 matmul, which needs no GPU.
#include "common/numbers.hpp"
#include "int8_tiles.hpp"
#include "support/support.hpp"
#include "tile_shapes.hpp"

#include <set>

namespace qc::quantization {
namespace {

constexpr int multiprocessors = 132;
constexpr int shared_limit = 227 << 10;

IntProduct product_of(test::Extents extents) {
  IntProduct product{};
  product.tokens = extents.m;
  product.rows = extents.n;
  product.cols = extents.k;
  return product;
}

TEST_CASE("every Hopper tiling is one that the kernel can run") {
  host::Random random(1);
  const auto extent = [&] { return static_cast<int32_t>(1 + random.below(int64_t{2} << random.below(18))); };
  for (int trial = 0; trial < 5000; ++trial) {
    const IntProduct product = product_of({extent(), extent(), 128});
    const auto count = static_cast<int>(1 + random.below(144));
    INFO(product.tokens, " x ", product.rows, " on ", count);
    const HopperTiling tiling = choose_hopper_tiling(product, count, shared_limit);
    REQUIRE(tiling.shared_bytes() <= shared_limit);
    REQUIRE((tiling.stages >= 2 && tiling.stages <= HopperTiling::most_stages && tiling.band >= 1));
    REQUIRE((tiling.token_box() % 8 == 0 && tiling.row_box() % 8 == 0 && tiling.cluster_blocks() <= 2));
    REQUIRE((tiling.tokens == 64 || tiling.tokens == 128 || tiling.tokens >= product.tokens));
    const int blocks = tiling.resident_blocks(product, count);
    REQUIRE((blocks > 0 && blocks % tiling.cluster_blocks() == 0));
  }
}

TEST_CASE("prefill takes the largest tiles in pairs, and decode fills the GPU") {
  const HopperTiling prefill =
      choose_hopper_tiling(product_of({2048, 4096, 4096}), multiprocessors, shared_limit);
  CHECK((prefill.tokens == 128 && prefill.rows == 256 && prefill.token_blocks == 2 && prefill.stages == 4));
  const IntProduct decode = product_of({1, 4096, 4096});
  CHECK(choose_hopper_tiling(decode, multiprocessors, shared_limit).all_blocks(decode) == 128);
}

TEST_CASE("the Ampere tiles fit in 99 KiB") {
  for (const AmpereTile& tile : ampere_tiles) CHECK(tile.shared_bytes() <= 99 << 10);
}

TEST_CASE("the shapes of the GPU test reach every tile and pairing") {
  std::set<int> rows, tokens, ampere;
  std::set<std::pair<int, int>> pairings;
  for (const test::Extents extents : test::tile_shapes) {
    const HopperTiling tiling = choose_hopper_tiling(product_of(extents), multiprocessors, shared_limit);
    rows.insert(tiling.rows);
    tokens.insert(tiling.tokens);
    pairings.emplace(tiling.token_blocks, tiling.row_blocks);
    ampere.insert(choose_ampere_tile(product_of(extents), multiprocessors));
  }
  CHECK(rows.size() == std::size(hopper_tile_rows));
  CHECK(tokens == std::set{16, 32, 48, 64, 128});
  CHECK(pairings.size() == 3);
  CHECK(ampere.size() == std::size(ampere_tiles));
}

}  // namespace
}  // namespace qc::quantization
