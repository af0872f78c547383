#include "gemm_costs.hpp"

namespace qc::sdk::detail {
namespace {

// A block that takes half an SM can start beside the launch before it.
bool starts_early(const StreamConfig& config, const Target& target, int resident) {
  return config.bulk_copies && resident == 1 && 2 * config.threads() <= 32 * StreamConfig::max_warps &&
         config.shared_bytes() <= shared_budget(target, 2);
}

// After another kind of kernel such blocks pair up on the SMs that come free first, and leave others idle.
// That costs a long launch more than it gains. And no expert's weights can be read before it is chosen.
bool may_start_early(const GemmRequest& request, const Target& target) {
  const int64_t weights = int64_t{request.rows} * request.cols / target.multiprocessors;
  const auto bytes = request.geometry.prepared_bytes(request.rows, request.cols) / target.multiprocessors;
  return request.block_tokens == 0 && (weights <= 1 << 18 || bytes <= 200 << 10);
}

double estimate(const GemmRequest& request, const Target& target, const StreamConfig& config, int resident) {
  const Geometry& geometry = request.geometry;
  const int64_t panels = request.token_tiles(config.tokens) * request.panels();
  const auto passes =
      static_cast<double>(ceil_div<int64_t>(ceil_div<int64_t>(panels, config.teams), config.panel_warps));
  const auto slabs = static_cast<int>(ceil_div<int64_t>(geometry.units(request.cols), config.splits())) *
                     geometry.slabs_per_unit();
  // Two blocks on one SM even out each other's shares, unless they are of one cluster.
  const int mixed = config.splits() > 1 ? 1 : resident;
  const double evenness = static_cast<double>(ceil_div<int64_t>(panels * mixed, config.teams)) /
                          static_cast<double>(ceil_div<int64_t>(panels, config.teams) * mixed);

  // A pass may have fewer panels than warps.
  const double busy =
      static_cast<double>(ceil_div<int64_t>(panels, config.teams)) / (passes * config.panel_warps);
  const bool table_conflicts = geometry.decoder.roomy_table > 0 && !config.roomy_table;

  const double per_slab = 201 + (has_sub_scales(geometry) ? 14 : 0) + (table_conflicts ? 79 : 0) +
                          (config.tokens > 1 ? 136 : 0) + (config.tokens > 8 ? 99 : 0);
  const double issuing = (ceil_div(config.consumer_warps() * resident, 4) * evenness + 0.8) * per_slab;
  const double bytes = config.tokens * config.x_stride / 280.0 + config.x_offset * evenness * busy / 17.9;
  const double moving =
      resident * (bytes * (1 + 0.047 * config.split_bits) + (config.bulk_copies ? 15.1 * config.tokens : 0));
  const double latency = 597.0 / (config.stages - 1);
  const double copying =
      config.bulk_copies
          ? 0
          : larger(config.x_offset / 67.0, 14.5 * config.tokens * config.slab_warps / config.token_warps);
  const double per_pass = ceil_div(slabs, config.slab_warps) * overlapped(issuing, moving, latency, copying) +
                          635 + (28.0 * config.tokens + 32) * config.slab_warps;

  const double starting = starts_early(config, target, resident) ? 0 : resident == 2 ? 190 : 1810;
  const double cycles = passes * per_pass + 1760 + 199 * config.split_bits + starting;
  if (request.block_tokens == 0) return cycles;
  // A share that spans two experts takes a pass more.
  return (cycles + (passes > 1 ? 0.75 * per_pass : 0)) * (resident == 2 ? 0.98 : 1);
}

// Completes a config whose teams and panel warps are set.
void list_depths(const GemmRequest& request, const Target& target, StreamConfig config, int resident,
                 const Offer<StreamConfig>& offer) {
  for (const int slab_warps : {1, 2, 3, 4, 6, 8, 12, 16}) {
    config.slab_warps = slab_warps;
    config.token_warps = config.bulk_copies ? 1 : smaller(ceil_div(config.tokens * slab_warps, 32), 3);
    if (slab_warps % request.geometry.slabs_per_unit() != 0 ||
        config.threads() > 32 * StreamConfig::max_warps)
      continue;
    config.lay_out(request.geometry);
    const bool half = 2 * config.threads() <= 32 * StreamConfig::max_warps;
    for (int sharers = half ? 2 : 1; sharers >= resident; --sharers) {
      config.stages = smaller((shared_budget(target, sharers) - config.stages_offset) / config.stage_bytes,
                              StreamConfig::max_stages);
      if (config.stages < 2) continue;
      const bool is_early = starts_early(config, target, resident);
      if (is_early && !may_start_early(request, target)) continue;
      config.prefetch_bytes = is_early ? round_up((48 << 10) / config.panel_warps, 16) : 0;
      offer(config, estimate(request, target, config, resident));
      if (config.stages >= 4) break;
    }
  }
}

}  // namespace

void list_stream_configs(const GemmRequest& request, const Target& target, bool hopper,
                         const Offer<StreamConfig>& offer) {
  StreamConfig config{};
  config.tokens = smaller(request.tile_tokens(), StreamConfig::max_tokens);
  config.bulk_copies = hopper;
  const int granule = request.gated ? 2 : 1;
  const int64_t tiles = request.token_tiles(config.tokens);
  const int most_splits = hopper && tiles == 1 && request.geometry.units(request.cols) > 1 ? 2 : 1;
  for (const int resident : {1, 2}) {
    for (config.split_bits = 0; config.splits() <= most_splits; ++config.split_bits) {
      config.teams = larger(target.multiprocessors * resident / config.splits(), 1);
      const int64_t share = ceil_div<int64_t>(tiles * request.panels() / granule, config.teams) * granule;
      if (resident == 2 && tiles * request.panels() < config.teams - config.teams / 16) continue;
      for (config.panel_warps = granule; config.panel_warps <= smaller<int64_t>(share, 8);
           config.panel_warps += granule) {
        if (config.splits() > 1 && config.panel_warps != share) continue;
        list_depths(request, target, config, resident, offer);
        if (config.tokens > 1 || request.geometry.decoder.roomy_table == 0) continue;
        StreamConfig roomy = config;
        roomy.roomy_table = true;
        list_depths(request, target, roomy, resident, offer);
      }
    }
  }
}

}  // namespace qc::sdk::detail
