#include <kernels/qgemm/heuristics/costs.hpp>

namespace qc::kernels {
namespace {

// A tile more than twice as long as it needs to be never wins.
bool is_sensible_length(const GemmRequest& request, int tokens, int shortest) {
  if (tokens == 16) return request.tile_tokens() <= tokens;
  return tokens == shortest || tokens < 2 * request.tile_tokens();
}

double estimate_ampere(const GemmRequest& request, const Target& target, const AmpereConfig& config) {
  const int64_t per_sm = ceil_div<int64_t>(
      config.grid_n * request.token_tiles(config.tokens) * config.split_k, target.multiprocessors);
  const int room =
      smaller(AmpereConfig::blocks_per_multiprocessor(config.tokens),
              target.shared_bytes_per_multiprocessor / (config.shared_bytes(request.geometry) + 1024));
  const double k_tiles = ceil_div(ceil_div(request.cols, k_tile_cols), config.split_k);
  const CostModel& cost = *target.costs;
  const double per_k_tile = cost.ampere_issue +
                            (has_sub_scales(request.geometry) ? cost.ampere_sub_scales : 0) +
                            cost.ampere_token * config.tokens;
  const double latency = cost.ampere_latency / (config.stages - 1);
  const auto wave = [&](int64_t blocks) {
    const double issuing = (static_cast<double>(blocks) + cost.ampere_stalled_warps) * per_k_tile;
    return blocks == 0 ? 0
                       : k_tiles * overlapped(issuing, latency) + cost.ampere_epilogue +
                             cost.ampere_epilogue_token * config.tokens;
  };
  const double per_output = cost.ampere_reduce_output + cost.ampere_reduce_partial * config.split_k;
  const double adding = config.split_k == 1 ? 0
                                            : cost.ampere_reduce + per_output * request.tokens *
                                                                       request.rows / target.multiprocessors;
  const int64_t full_waves = per_sm / room;
  return static_cast<double>(full_waves) * wave(room) + wave(per_sm % room) + adding;
}

// Cycles for each k-tile that a ring of this depth needs, to cover the time from a request to its data.
double token_latency(const CostModel& cost, const HopperConfig& config) {
  return (config.token_stages == 2 ? cost.hopper_x_latency_of_two : cost.hopper_x_latency) /
         ((config.token_stages - 1) * config.shape.stage_boxes() * (config.shape.is_int8 ? 2 : 1));
}
double weight_latency(const CostModel& cost, const HopperConfig& config, const Geometry& geometry) {
  return cost.hopper_weight_latency / ((config.weight_stages - 1) * geometry.k_tiles_per_k_block());
}

// Deepens whichever ring limits more, for as long as one can grow. Trial constants must not change the shapes
// on offer.
bool fit_rings(HopperConfig& config, const Geometry& geometry, int budget) {
  const auto fits = [&] {
    config.lay_out(geometry);
    return config.shared_bytes() <= budget;
  };
  const auto grow = [&](int& stages) {
    if (++stages <= HopperConfig::max_stages && fits()) return true;
    --stages;
    return false;
  };
  config.token_stages = config.weight_stages = 2;
  if (!fits()) return false;
  while (token_latency(built_in_costs, config) > weight_latency(built_in_costs, config, geometry)
             ? grow(config.token_stages) || grow(config.weight_stages)
             : grow(config.weight_stages) || grow(config.token_stages)) {
  }
  return fits();
}

// One wave, in which an SM holds `resident` blocks that have `warpgroups_n` busy.
double hopper_wave(const CostModel& cost, const GemmRequest& request, const HopperConfig& config,
                   int resident, int warpgroups_n) {
  const Geometry& geometry = request.geometry;
  const HopperShape& shape = config.shape;
  const int groups = warpgroups_n * config.warpgroups_k * resident;
  const double issuing =
      request.is_expanded
          ? cost.hopper_expanded_issue
          : shape.warp_tiles *
                    (cost.hopper_dequantize + (has_sub_scales(geometry) ? cost.hopper_sub_scales : 0)) +
                cost.hopper_issue + (shape.is_int8 ? cost.hopper_int8_scaling * shape.tokens : 0);
  const int operand_bytes = shape.is_int8 ? 1 : 2;
  const double multiplying = cost.hopper_mma * operand_bytes / 2 * shape.warp_tiles * shape.tokens;
  const double alone = cost.hopper_lone_issue * issuing + cost.hopper_lone_mma * multiplying;
  const double throttling = config.multicast > 1 ? cost.hopper_multicast_throttle : cost.hopper_throttle;
  const double together =
      groups * std::hypot(throttling * multiplying,
                          issuing + (request.is_expanded ? 0 : cost.hopper_operand_a * shape.warp_tiles));
  const double k_tile_bytes = 1.0 * operand_bytes * k_tile_cols * shape.tokens +
                              1.0 * warpgroups_n * shape.warpgroup_n_tiles() * geometry.k_block_bytes /
                                  geometry.k_tiles_per_k_block();
  const double moving = resident * config.warpgroups_k * k_tile_bytes / cost.hopper_l2_rate;
  const double per_k_tile = overlapped(
      alone, together, moving, larger(token_latency(cost, config), weight_latency(cost, config, geometry)));
  const auto k_blocks = static_cast<int>(ceil_div<int64_t>(geometry.k_blocks(request.cols), config.split_k));
  const double accumulators = 64.0 * groups * shape.warp_tiles * shape.tokens;
  return ceil_div(k_blocks, config.warpgroups_k) * geometry.k_tiles_per_k_block() * per_k_tile +
         cost.hopper_tile +
         (config.split_k > 1 ? cost.hopper_reduce * accumulators + cost.hopper_split_k * config.split_k : 0);
}

// Sets the grid of a config whose other fields are set.
void list_grids(const GemmRequest& request, const Target& target, HopperConfig config, bool half_sm,
                const Offer<HopperConfig>& offer) {
  // Clusters of more than two blocks cannot use every SM.
  const int sms = config.split_k > 2 ? target.multiprocessors * 10 / 11 : target.multiprocessors;
  const int64_t blocks_per_column = request.token_tiles(config.shape.tokens) * config.split_k;
  const int grid_n = round_up(ceil_div(request.n_tiles(), config.n_tiles()), config.multicast);
  const int resident = half_sm && grid_n * blocks_per_column > sms ? 2 : 1;
  const int slots = sms * resident / config.multicast * config.multicast;
  const int64_t waves = ceil_div<int64_t>(grid_n * blocks_per_column, slots);
  if (waves > 1 && (config.split_k > 1 || config.warpgroups_k > 1)) return;
  if (waves > 1 && config.shape.is_large()) {
    config.persistent_blocks = slots;
    if (!fit_rings(config, request.geometry, shared_budget(target, 1))) return;
  }

  const CostModel& cost = *target.costs;
  const double wave = hopper_wave(cost, request, config, resident, config.warpgroups_n);
  const double reading = static_cast<double>(request.geometry.prepared_bytes(request.rows, request.cols)) /
                         (cost.hopper_memory_rate * target.multiprocessors);
  // A block that takes half an SM starts beside the launch before it, which counts most when both are brief.
  // After another kind of kernel, two such blocks for each SM start as soon as one would.
  const bool is_brief = config.shape.tokens == 16;
  const double starting = !half_sm && is_brief                     ? cost.hopper_start_brief
                          : half_sm && (resident == 1 || is_brief) ? 0
                                                                   : cost.hopper_start_late;
  const auto total = [&](double cycles) {
    return std::sqrt(overlapped(cycles * cycles, reading * reading)) + starting;
  };
  // Where two blocks fit an SM, only a grid that fills all SMs keeps them evenly spread.
  config.grid_n = half_sm && waves == 1 ? static_cast<int>(slots / blocks_per_column) : grid_n;
  offer(config, total(static_cast<double>(waves) * wave));

  // A last wave that is mostly empty ends sooner when its n-tiles are spread over more blocks.
  if (request.block_tokens > 0 || request.token_tiles(config.shape.tokens) > config.band_tiles) return;
  const int full_blocks =
      static_cast<int>((waves - 1) * slots / blocks_per_column) / config.multicast * config.multicast;
  config.tail_blocks =
      ceil_div(request.n_tiles() - full_blocks * config.n_tiles(), config.shape.warpgroup_n_tiles());
  config.grid_n = full_blocks + config.tail_blocks;
  if (full_blocks == 0 || config.warpgroups_n == 1 || config.grid_n % config.multicast != 0) return;
  if (config.grid_n * blocks_per_column > waves * slots) return;
  offer(config,
        total(static_cast<double>(waves - 1) * wave + hopper_wave(cost, request, config, resident, 1)));
}

}  // namespace

void list_ampere_configs(const GemmRequest& request, const Target& target, const Offer<AmpereConfig>& offer) {
  const int most_splits =
      request.batch_invariant ? 1 : clamped(ceil_div(request.cols, k_tile_cols) / 2, 1, 16);
  const int only_tile = request.is_int8 ? AmpereConfig::int8_tokens : target.has_all_ampere_tiles ? 0 : 64;
  for (const int tokens : {32, 64, 128}) {
    if (only_tile > 0 ? tokens != only_tile : !is_sensible_length(request, tokens, 32)) continue;
    AmpereConfig config{tokens, ceil_div(request.n_tiles(), AmpereConfig::n_tiles), 1, 2, request.is_int8};
    const int64_t blocks = config.grid_n * request.token_tiles(tokens);
    for (; config.split_k <= most_splits; ++config.split_k) {
      if (config.split_k > 1 && blocks * config.split_k > 4 * int64_t{target.multiprocessors}) break;
      for (config.stages = 2; config.stages <= AmpereConfig::max_stages; ++config.stages) {
        if (config.shared_bytes(request.geometry) <= smaller(99 * 1024, shared_budget(target, 1)))
          offer(config, estimate_ampere(request, target, config));
      }
    }
  }
}

void list_hopper_configs(const GemmRequest& request, const Target& target, const Offer<HopperConfig>& offer) {
  // Every warpgroup needs a k-block of its own.
  const int64_t most_parts = request.batch_invariant ? 1 : request.geometry.k_blocks(request.cols);
  for (const HopperShape& shape : hopper_shapes) {
    if (shape.is_int8 != request.is_int8 ||
        !is_sensible_length(request, shape.tokens, shape.is_int8 ? 128 : 16))
      continue;
    if (request.is_expanded && !shape.is_large()) continue;
    HopperConfig config{};
    config.shape = shape;
    // An expert has few tiles, and nothing to share with the next.
    config.band_tiles = request.block_tokens > 0 ? 8 : 4096 / shape.tokens;
    for (config.warpgroups_n = 1; config.warpgroups_n <= 4; ++config.warpgroups_n) {
      for (config.warpgroups_k = 1; config.warpgroups_k <= (shape.is_int8 ? 1 : 4);
           config.warpgroups_k *= 2) {
        if (shape.is_large() ? config.threads() != shape.max_threads : config.threads() > shape.max_threads)
          continue;
        for (int blocks = 1; blocks <= (2 * config.threads() <= shape.max_threads ? 2 : 1); ++blocks) {
          if (!fit_rings(config, request.geometry, shared_budget(target, blocks))) continue;
          const bool half_sm =
              2 * config.threads() <= shape.max_threads && config.shared_bytes() <= shared_budget(target, 2);
          for (config.split_k = 1;
               config.split_k <= 8 && int64_t{config.split_k} * config.warpgroups_k <= most_parts;
               config.split_k *= 2) {
            // A pair waits for both its blocks' weights, which is slow when few blocks have read them before.
            const bool may_share = shape.is_large() && config.split_k * config.warpgroups_k == 1 &&
                                   request.token_tiles(shape.tokens) >= 4 && target.multiprocessors > 1;
            for (config.multicast = 1; config.multicast <= (may_share ? 2 : 1); ++config.multicast)
              list_grids(request, target, config, half_sm, offer);
          }
        }
      }
    }
  }
}

}  // namespace qc::kernels
