#include "gemm_costs.hpp"

namespace qc::sdk::detail {
namespace {

// A tile more than twice as long as it needs to be never wins.
bool is_sensible_length(const GemmRequest& request, int tokens, int shortest) {
  if (tokens == 16) return request.tile_tokens() <= tokens;
  return tokens == shortest || tokens < 2 * request.tile_tokens();
}

double estimate_ampere(const GemmRequest& request, const Target& target, const AmpereConfig& config) {
  const int64_t per_sm = ceil_div<int64_t>(config.teams * request.token_tiles(config.tokens) * config.splits,
                                           target.multiprocessors);
  const int room =
      smaller(AmpereConfig::blocks_per_multiprocessor(config.tokens),
              target.shared_bytes_per_multiprocessor / (config.shared_bytes(request.geometry) + 1024));
  const double slabs = ceil_div(ceil_div(request.cols, slab_length), config.splits);
  const double per_slab = 214 + (has_sub_scales(request.geometry) ? 207 : 0) + 8.3 * config.tokens;
  const double latency = 2710.0 / (config.stages - 1);
  // Each scheduler has one warp of each block, and a lone warp cannot keep it busy.
  const auto wave = [&](int64_t blocks) {
    return blocks == 0 ? 0
                       : slabs * overlapped((static_cast<double>(blocks) + 1.1) * per_slab, latency) + 875 +
                             56.0 * config.tokens;
  };
  const double adding = config.splits == 1 ? 0
                                           : 9100 + (0.78 + 0.14 * config.splits) * request.tokens *
                                                        request.rows / target.multiprocessors;
  const int64_t full_waves = per_sm / room;
  return static_cast<double>(full_waves) * wave(room) + wave(per_sm % room) + adding;
}

// Cycles for each slab that a ring of this depth needs, to cover the time from a request to its data.
double token_latency(const HopperConfig& config) {
  return (config.token_stages == 2 ? 2600.0 : 2150.0) /
         ((config.token_stages - 1) * config.shape.stage_boxes());
}
double weight_latency(const HopperConfig& config, const Geometry& geometry) {
  return 1270.0 / ((config.weight_stages - 1) * geometry.slabs_per_unit());
}

// Deepens whichever ring limits more, for as long as one can grow.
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
  while (token_latency(config) > weight_latency(config, geometry)
             ? grow(config.token_stages) || grow(config.weight_stages)
             : grow(config.weight_stages) || grow(config.token_stages)) {
  }
  return fits();
}

// One wave, in which an SM holds `resident` blocks that have `row_groups` busy.
double hopper_wave(const GemmRequest& request, const HopperConfig& config, int resident, int row_groups) {
  const Geometry& geometry = request.geometry;
  const HopperShape& shape = config.shape;
  const int groups = row_groups * config.unit_groups * resident;
  const double issuing = shape.warp_tiles * (105 + (has_sub_scales(geometry) ? 76 : 0)) + 34;
  const double multiplying = 4.0 * shape.warp_tiles * shape.tokens;
  const double alone = 2.58 * issuing + 0.21 * multiplying;
  const double throttling = config.sharers > 1 ? 1.05 : 1.067;
  const double together = groups * std::hypot(throttling * multiplying, issuing + 128 * shape.warp_tiles);
  const double slab_bytes = 2.0 * slab_length * shape.tokens + 1.0 * row_groups * shape.group_panels() *
                                                                   geometry.unit_bytes /
                                                                   geometry.slabs_per_unit();
  const double moving = resident * config.unit_groups * slab_bytes / 59;
  const double per_slab =
      overlapped(alone, together, moving, larger(token_latency(config), weight_latency(config, geometry)));
  const auto units = static_cast<int>(ceil_div<int64_t>(geometry.units(request.cols), config.splits));
  const double sums = 64.0 * groups * shape.warp_tiles * shape.tokens;
  return ceil_div(units, config.unit_groups) * geometry.slabs_per_unit() * per_slab + 4000 +
         (config.splits > 1 ? 0.12 * sums + 200 * config.splits : 0);
}

// Sets the teams of a config whose other fields are set.
void list_grids(const GemmRequest& request, const Target& target, HopperConfig config, bool half_sm,
                const Offer<HopperConfig>& offer) {
  // Clusters of more than two blocks cannot use every SM.
  const int sms = config.splits > 2 ? target.multiprocessors * 10 / 11 : target.multiprocessors;
  const int64_t team_blocks = request.token_tiles(config.shape.tokens) * config.splits;
  const int teams = round_up(ceil_div(request.panels(), config.panels()), config.sharers);
  const int resident = half_sm && teams * team_blocks > sms ? 2 : 1;
  const int slots = sms * resident / config.sharers * config.sharers;
  const int64_t waves = ceil_div<int64_t>(teams * team_blocks, slots);
  if (waves > 1 && (config.splits > 1 || config.unit_groups > 1)) return;
  if (waves > 1 && config.shape.is_large()) {
    config.most_blocks = slots;
    if (!fit_rings(config, request.geometry, shared_budget(target, 1))) return;
  }

  const double wave = hopper_wave(request, config, resident, config.row_groups);
  const double reading = static_cast<double>(request.geometry.prepared_bytes(request.rows, request.cols)) /
                         (17.1 * target.multiprocessors);
  // A block that takes half an SM starts beside the launch before it, which counts most when both are brief.
  // After another kind of kernel, two such blocks for each SM start as soon as one would.
  const bool is_brief = config.shape.tokens == 16;
  const double starting = !half_sm && is_brief ? 4200 : half_sm && (resident == 1 || is_brief) ? 0 : 1180;
  const auto total = [&](double cycles) {
    return std::sqrt(overlapped(cycles * cycles, reading * reading)) + starting;
  };
  // Where two blocks fit an SM, only a grid that fills all SMs keeps them evenly spread.
  config.teams = half_sm && waves == 1 ? static_cast<int>(slots / team_blocks) : teams;
  offer(config, total(static_cast<double>(waves) * wave));

  // A last wave that is mostly empty ends sooner when its panels are spread over more blocks.
  if (request.block_tokens > 0 || request.token_tiles(config.shape.tokens) > config.band_tiles) return;
  const int full_teams =
      static_cast<int>((waves - 1) * slots / team_blocks) / config.sharers * config.sharers;
  config.short_teams = ceil_div(request.panels() - full_teams * config.panels(), config.shape.group_panels());
  config.teams = full_teams + config.short_teams;
  if (full_teams == 0 || config.row_groups == 1 || config.teams % config.sharers != 0) return;
  if (config.teams * team_blocks > waves * slots) return;
  offer(config, total(static_cast<double>(waves - 1) * wave + hopper_wave(request, config, resident, 1)));
}

}  // namespace

void list_ampere_configs(const GemmRequest& request, const Target& target, const Offer<AmpereConfig>& offer) {
  const int most_splits =
      request.batch_invariant ? 1 : clamped(ceil_div(request.cols, slab_length) / 2, 1, 16);
  for (const int tokens : {32, 64, 128}) {
    AmpereConfig config{tokens, ceil_div(request.panels(), AmpereConfig::panels), 1, 2};
    const int64_t blocks = config.teams * request.token_tiles(tokens);
    for (; config.splits <= most_splits && is_sensible_length(request, tokens, 32); ++config.splits) {
      if (config.splits > 1 && blocks * config.splits > 4 * int64_t{target.multiprocessors}) break;
      for (config.stages = 2; config.stages <= AmpereConfig::max_stages; ++config.stages) {
        if (config.shared_bytes(request.geometry) <= smaller(99 * 1024, shared_budget(target, 1)))
          offer(config, estimate_ampere(request, target, config));
      }
    }
  }
}

void list_hopper_configs(const GemmRequest& request, const Target& target, const Offer<HopperConfig>& offer) {
  // Every warpgroup needs a unit of its own.
  const int64_t most_parts = request.batch_invariant ? 1 : request.geometry.units(request.cols);
  for (const HopperShape& shape : hopper_shapes) {
    if (!is_sensible_length(request, shape.tokens, 16)) continue;
    HopperConfig config{};
    config.shape = shape;
    // An expert has few tiles, and nothing to share with the next.
    config.band_tiles = request.block_tokens > 0 ? 8 : 4096 / shape.tokens;
    for (config.row_groups = 1; config.row_groups <= 4; ++config.row_groups) {
      for (config.unit_groups = 1; config.unit_groups <= 4; config.unit_groups *= 2) {
        if (shape.is_large() ? config.threads() != shape.max_threads : config.threads() > shape.max_threads)
          continue;
        for (int blocks = 1; blocks <= (2 * config.threads() <= shape.max_threads ? 2 : 1); ++blocks) {
          if (!fit_rings(config, request.geometry, shared_budget(target, blocks))) continue;
          const bool half_sm =
              2 * config.threads() <= shape.max_threads && config.shared_bytes() <= shared_budget(target, 2);
          for (config.splits = 1;
               config.splits <= 8 && int64_t{config.splits} * config.unit_groups <= most_parts;
               config.splits *= 2) {
            // A pair waits for both its blocks' weights, which is slow when few blocks have read them before.
            const bool may_share = shape.is_large() && config.splits * config.unit_groups == 1 &&
                                   request.token_tiles(shape.tokens) >= 4 && target.multiprocessors > 1;
            for (config.sharers = 1; config.sharers <= (may_share ? 2 : 1); ++config.sharers)
              list_grids(request, target, config, half_sm, offer);
          }
        }
      }
    }
  }
}

}  // namespace qc::sdk::detail
