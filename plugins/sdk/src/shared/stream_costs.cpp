#include "gemm_costs.hpp"

namespace qc::sdk::detail {
namespace {

bool takes_half_an_sm(const StreamConfig& config, const Target& target) {
  return 2 * config.threads() <= 32 * StreamConfig::max_warps &&
         config.shared_bytes() <= shared_budget(target, 2);
}

double estimate(const GemmRequest& request, const Target& target, const StreamConfig& config, int resident) {
  const Geometry& geometry = request.geometry;
  const int64_t panels = request.token_tiles(config.tokens) * request.panels();
  const auto passes =
      static_cast<double>(ceil_div<int64_t>(ceil_div<int64_t>(panels, config.teams), config.panel_warps));
  const auto slabs = static_cast<int>(ceil_div<int64_t>(geometry.units(request.cols), config.splits())) *
                     geometry.slabs_per_unit();
  // Two blocks on one SM even out each other's shares.
  const double evenness = static_cast<double>(ceil_div<int64_t>(panels * resident, config.teams)) /
                          static_cast<double>(ceil_div<int64_t>(panels, config.teams) * resident);

  const double per_slab = 262 + (has_sub_scales(geometry) ? 85 : 0) + (config.tokens > 8 ? 107 : 0) -
                          (config.tokens == 1 ? 60 : 0);
  const double issuing = (ceil_div(config.consumer_warps() * resident, 4) * evenness + 1.25) * per_slab;
  const double moving =
      resident * (config.tokens * config.x_stride / 50.0 + config.x_offset * evenness / 22.0);
  const double latency = 1575.0 / (config.stages - 1);
  const double copying =
      config.bulk_copies
          ? 0
          : larger(config.x_offset / 14.0, 22.0 * config.tokens * config.slab_warps / config.token_warps);
  const double per_stage = overlapped(issuing, moving, latency, copying);

  const bool overlaps_next_launch = config.bulk_copies && resident == 1 && takes_half_an_sm(config, target);
  return passes * (ceil_div(slabs, config.slab_warps) * per_stage + 138) + 3988 + 210 * config.split_bits +
         (overlaps_next_launch ? 0 : 3028);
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
      if (resident == 2 && tiles * request.panels() < config.teams) continue;
      for (config.panel_warps = granule; config.panel_warps <= smaller<int64_t>(share, 8);
           config.panel_warps += granule) {
        if (config.splits() == 1 || config.panel_warps == share)
          list_depths(request, target, config, resident, offer);
      }
    }
  }
}

}  // namespace qc::sdk::detail
