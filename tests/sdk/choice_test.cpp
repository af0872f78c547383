// Kernel choice, with no GPU. A shape that breaks one of these rules would hang or miss outputs.
#include <quixicore/types.hpp>

#include <algorithm>
#include <random>
#include <set>

#include <kernels/qgemm/heuristics/costs.hpp>
#include <kernels/qgemm/layout/expanded.hpp>
#include <kernels/qgemm/scheduler/schedules.hpp>

#include "support/support.hpp"

namespace qc::kernels {
namespace {

constexpr Target a100{108, 166912, 167936, 80};
constexpr Target rtx3090{82, 101376, 102400, 86};
constexpr Target h100{132, 232448, 233472, 90};
constexpr Target h100_slice{15, 232448, 233472, 90};
constexpr Target rtx5090{170, 101376, 102400, 120};

// Those of q4_0, q8_0, q6_K, bitnet, iq4_nl and iq3_s, of an 8-bit format with 256-weight blocks, and of
// one that decodes whole blocks.
constexpr Geometry geometries[] = {{1, 32, 18, 128, 2304, 1024, {}, 128, 32},
                                   {1, 32, 34, 128, 4352, 2048, {}, 128, 32},
                                   {1, 256, 210, 256, 6720, 1536, {}, 128, 16},
                                   {1, 32, 10, 128, 1280, 512, {}, 128, 32},
                                   {1, 32, 18, 128, 2304, 1024, {32768, 32768, 0, 0, false}, 128, 32},
                                   {1, 256, 110, 256, 3520, 832, {65536, 32768, 131072, 0, false}, 128, 32},
                                   {1, 256, 292, 256, 9344, 2048, {}, 0, 256},
                                   {2, 16, 22, 128, 2816, 0, {0, 0, 0, scratch_tile_bytes, false}, 128, 0}};

GemmRequest plain(int tokens, int rows = 4096, int cols = 4096) {
  return {geometries[0], tokens, rows, cols, 0, false, false};
}

GemmRequest random_request(std::mt19937& random) {
  const auto up_to_power = [&](uint32_t bits) {
    return static_cast<int>(1 + random() % (2U << random() % bits));
  };
  GemmRequest request = plain(up_to_power(13), up_to_power(17));
  request.geometry = geometries[random() % std::size(geometries)];
  request.cols = up_to_power(8) * request.geometry.block_length;
  request.block_tokens = random() % 4 == 0 ? up_to_power(8) : 0;
  request.gated = random() % 4 == 0;
  if (request.gated) request.rows = round_up(request.rows, 2 * n_tile_rows);
  return request;
}

// True when the blocks' shares follow each other from the first n-tile to the last, and none is too large.
template <class ShareOf>
bool covers_n_tiles(const GemmRequest& request, int grid_n, int most, ShareOf share_of) {
  int next = 0;
  for (int block_n = 0; block_n < grid_n; ++block_n) {
    const Share share = share_of(block_n);
    if (share.begin != next || share.end < next || share.end - next > most ||
        (request.gated && share.end % 2 != 0))
      return false;
    next = share.end;
  }
  return next == request.n_tiles();
}

Problem problem_of(const GemmRequest& request, int token_tiles) {
  Problem problem{};
  problem.n_tiles = request.n_tiles();
  problem.k_blocks = request.geometry.k_blocks(request.cols);
  problem.token_tiles = token_tiles;
  if (request.gated) problem.epilogue.mode = EpilogueParams::Mode::gate;
  return problem;
}

void check_stream(const GemmRequest& request, const Target& target, const StreamConfig& config) {
  const int granule = request.gated ? 2 : 1;
  REQUIRE(config.shared_bytes() <= target.shared_bytes_per_block);
  REQUIRE(config.threads() <= 32 * StreamConfig::max_warps);
  REQUIRE(config.stages >= 2);
  REQUIRE(config.stages <= StreamConfig::max_stages);
  REQUIRE(config.warps_k % request.geometry.k_tiles_per_k_block() == 0);
  REQUIRE(config.warps_n % granule == 0);
  REQUIRE((!config.bulk_copies || config.token_warps == 1));
  if (config.split_k() == 1) return;
  REQUIRE(config.bulk_copies);
  REQUIRE(request.token_tiles(config.tokens) == 1);
  REQUIRE(covers_n_tiles(request, config.grid_n, config.warps_n, [&](int block_n) {
    return EvenSplit(request.n_tiles(), config.grid_n, granule)[block_n];
  }));
}

void check_ampere(const GemmRequest& request, const Target& /*target*/, const AmpereConfig& config) {
  REQUIRE(config.shared_bytes(request.geometry) <= 99 * 1024);
  REQUIRE(config.split_k <= ceil_div(request.cols, k_tile_cols));
  REQUIRE(covers_n_tiles(request, config.grid_n, AmpereConfig::n_tiles, [&](int block_n) {
    return EvenSplit(request.n_tiles(), config.grid_n, request.gated ? 2 : 1)[block_n];
  }));
}

void check_hopper(const GemmRequest& request, const Target& target, const HopperConfig& config) {
  REQUIRE(config.shared_bytes() <= target.shared_bytes_per_block);
  REQUIRE(config.threads() <= config.shape.max_threads);
  REQUIRE(smaller(config.token_stages, config.weight_stages) >= 2);
  REQUIRE(larger(config.token_stages, config.weight_stages) <= HopperConfig::max_stages);
  REQUIRE(request.geometry.k_blocks(request.cols) / config.split_k >= config.warpgroups_k);
  const HopperSchedule schedule(problem_of(request, 1), config);
  REQUIRE(covers_n_tiles(request, config.grid_n, config.n_tiles(),
                         [&](int block_n) { return schedule.n_tiles_of(block_n); }));
  REQUIRE(config.grid_n % config.multicast == 0);
  REQUIRE(config.persistent_blocks % config.multicast == 0);
  if (config.multicast == 1 && config.persistent_blocks == 0) return;
  REQUIRE(config.shape.is_large());
  REQUIRE(config.split_k * config.warpgroups_k == 1);
  if (config.persistent_blocks == 0) return;
  const int acc_bytes = config.shape.tokens * acc_stride(config.n_tiles()) * 4;
  REQUIRE(config.acc_offset == (config.token_stages - config.acc_stages) * config.token_stage_bytes);
  REQUIRE(config.weights_offset >=
          larger(config.acc_offset + acc_bytes, config.token_stages * config.token_stage_bytes));
}

TEST_CASE("every product in int8 has a launch shape that fits its GPU") {
  std::mt19937 random(8);
  for (int round = 0; round < 400; ++round) {
    for (const Target& target : {a100, rtx3090, h100, h100_slice, rtx5090}) {
      GemmRequest request = random_request(random);
      request.is_int8 = true;
      const GemmChoice choice = choose_gemm(request, target);
      if (choice.expands) request.geometry = Layout<Expanded>::geometry();
      if (choice.variant == Variant::tile_sm80) {
        check_ampere(request, target, choice.ampere);
      } else {
        REQUIRE(choice.variant == Variant::tile_sm90);
        check_hopper(request, target, choice.hopper);
        REQUIRE(choice.hopper.weights_offset % 1024 == 0);
      }
    }
  }
}

TEST_CASE("every launch shape on offer fits its GPU and covers its problem") {
  std::mt19937 random(7);
  for (int round = 0; round < 400; ++round) {
    const GemmRequest request = random_request(random);
    for (const Target& target : {a100, rtx3090, h100, h100_slice, rtx5090}) {
      INFO("round ", round, " on sm_", target.compiled_arch, ": ", request.tokens, " x ", request.rows, " x ",
           request.cols);
      int offers = 0;
      const auto checked = [&](auto check) {
        offers = 0;
        return [&, check](const auto& config, double cycles) {
          REQUIRE((cycles > 0 && std::isfinite(cycles)));
          check(request, target, config);
          ++offers;
        };
      };
      list_stream_configs(request, target, target.compiled_arch >= 90, checked(check_stream));
      REQUIRE(offers > 0);
      list_ampere_configs(request, target, checked(check_ampere));
      REQUIRE(offers > 0);
      if (target.compiled_arch != 90) continue;
      list_hopper_configs(request, target, checked(check_hopper));
      REQUIRE(offers > 0);
    }
  }
}

TEST_CASE("each tile has one number, and the blocks of a cluster have the same tokens") {
  std::mt19937 random(11);
  for (int round = 0; round < 200; ++round) {
    HopperConfig config{};
    config.multicast = 1 + round % 2;
    config.grid_n = config.multicast * static_cast<int>(1 + random() % 9);
    config.band_tiles = static_cast<int>(1 + random() % 16);
    config.split_k = config.warpgroups_n = 1;
    const auto token_tiles = static_cast<int>(1 + random() % 40);
    const HopperSchedule schedule(problem_of(plain(128), token_tiles), config);
    std::set<std::pair<int, int>> seen;
    for (uint32_t number = 0; number < schedule.tiles; ++number) {
      const TilePlace place = schedule.locate(number, config.multicast);
      REQUIRE((place.token_tile < token_tiles && place.block_n < config.grid_n));
      REQUIRE(place.token_tile ==
              schedule.locate(number - number % config.multicast, config.multicast).token_tile);
      REQUIRE(seen.emplace(place.token_tile, place.block_n).second);
    }
  }
}

TEST_CASE("a few tokens stream, and more take the GPU's tile kernel") {
  CHECK(choose_gemm(plain(12), h100).variant == Variant::stream_sm90);
  CHECK(choose_gemm(plain(13), h100).variant == Variant::tile_sm90);
  CHECK(choose_gemm(plain(16), h100).hopper.shape.tokens == 16);
  CHECK(choose_gemm(plain(16), a100).variant == Variant::stream_sm80);
  CHECK(choose_gemm(plain(17), a100).variant == Variant::tile_sm80);
  CHECK(choose_gemm(plain(512), rtx5090).variant == Variant::tile_sm80);

  GemmRequest experts = plain(4096);
  experts.block_tokens = 16;
  CHECK(choose_gemm(experts, h100).variant == Variant::stream_sm90);

  GemmRequest permuting = plain(16);
  permuting.geometry.decoder.permutes_k = true;
  CHECK(choose_gemm(permuting, h100).variant == Variant::stream_sm90);
}

TEST_CASE("a forced variant is used, or refused with the reason") {
  GemmRequest request = plain(512);
  request.variant = "stream_sm80";
  CHECK_FALSE(choose_gemm(request, h100).stream.bulk_copies);
  CHECK_CONTAINS(explain_gemm(request, h100, choose_gemm(request, h100)), "forced");
  request.variant = "tile_sm90";
  CHECK_THROWS_WITH_AS(choose_gemm(request, a100), doctest::Contains("needs a Hopper GPU"), Error);
  request.variant = "stream_sm90";
  request.batch_invariant = true;
  CHECK_THROWS_WITH_AS(choose_gemm(request, h100), doctest::Contains("not batch invariant"), Error);
}

TEST_CASE("a launch shape can be taken by its number") {
  GemmRequest request = plain(64);
  const std::vector<double> cycles = estimate_launch_shapes(request, h100);
  const auto description = [&] { return explain_gemm(request, h100, choose_gemm(request, h100)); };
  const std::string usual = description();
  request.launch_shape = static_cast<int32_t>(std::ranges::min_element(cycles) - cycles.begin());
  CHECK(description() == usual);
  request.launch_shape = static_cast<int32_t>(std::ranges::max_element(cycles) - cycles.begin());
  CHECK(description() != usual);
  request.launch_shape = static_cast<int32_t>(cycles.size());
  CHECK_THROWS_WITH_AS(description(), doctest::Contains("launch_shape is"), Error);
}

TEST_CASE("batch invariance never splits K") {
  for (const int tokens : {1, 16, 32, 100, 4096}) {
    GemmRequest request = plain(tokens, 1024, 16384);
    request.batch_invariant = true;
    const HopperConfig hopper = choose_gemm(request, h100).hopper;
    CHECK(hopper.split_k * hopper.warpgroups_k == 1);
    CHECK(choose_gemm(request, a100).ampere.split_k == 1);
  }
}

TEST_CASE("even tiles are no more in number, and overhang by less than their number") {
  for (int tokens = 1; tokens < 3000; ++tokens) {
    for (const int most : {32, 64, 128, 256}) {
      const int length = even_tile_length(tokens, most);
      REQUIRE(length <= most);
      REQUIRE(ceil_div(tokens, length) == ceil_div(tokens, most));
      REQUIRE(round_up(tokens, length) - tokens < ceil_div(tokens, most));
    }
  }
}

TEST_CASE("every token count falls in a size class that is large enough") {
  for (int tokens = 1; tokens < 10000; ++tokens) {
    const int size = size_class(tokens);
    REQUIRE(tokens <= largest_of_size_class(size));
    REQUIRE((size == 0 || tokens > largest_of_size_class(size - 1)));
  }
  const GemmRequest largest = plain(largest_of_size_class(size_class(70000)), 33, 256);
  CHECK(choose_gemm(largest, h100).hopper.split_k == 1);
  CHECK(split_k_bytes(largest, choose_gemm(largest, a100)) == 0);
}

}  // namespace
}  // namespace qc::kernels
