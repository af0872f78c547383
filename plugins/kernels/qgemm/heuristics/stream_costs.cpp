#include <kernels/qgemm/heuristics/costs.hpp>

namespace qc::kernels {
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

// The copy engine needs one warp. Without it, more share the work.
int token_warps(const GemmRequest& request, const StreamConfig& config) {
  const int k_tiles = config.tokens * config.warps_k;
  const int wanted = request.rounds_f32
                         ? smaller(ceil_div(k_tiles, StreamConfig::rounded_at_once), config.tokens)
                     : config.bulk_copies ? 1
                                          : ceil_div(k_tiles, 32);
  return smaller(wanted, StreamConfig::max_token_warps);
}

// A token warp that rounds waits for each batch of its loads.
int round_trips(const GemmRequest& request, const StreamConfig& config) {
  const int k_tiles = ceil_div(config.tokens, config.token_warps) * config.warps_k;
  return request.rounds_f32 ? ceil_div(k_tiles, StreamConfig::rounded_at_once) : 0;
}

// Every block normalises all of x, which for more than one token takes longer than a launch.
int normed_cols(const GemmRequest& request, const StreamConfig& config) {
  const int cols = round_up(request.cols, request.geometry.k_block_cols);
  const bool fits = cols <= config.consumer_warps() * StreamConfig::normed_per_warp;
  return request.has_norm && request.tokens == 1 && fits ? cols : 0;
}

double estimate(const GemmRequest& request, const Target& target, const StreamConfig& config, int resident) {
  const Geometry& geometry = request.geometry;
  const int64_t n_tiles = request.token_tiles(config.tokens) * request.n_tiles();
  const auto passes =
      static_cast<double>(ceil_div<int64_t>(ceil_div<int64_t>(n_tiles, config.grid_n), config.warps_n));
  const auto k_tiles =
      static_cast<int>(ceil_div<int64_t>(geometry.k_blocks(request.cols), config.split_k())) *
      geometry.k_tiles_per_k_block();
  // Two blocks on one SM even out each other's shares, unless they are of one cluster.
  const int mixed = config.split_k() > 1 ? 1 : resident;
  const double evenness = static_cast<double>(ceil_div<int64_t>(n_tiles * mixed, config.grid_n)) /
                          static_cast<double>(ceil_div<int64_t>(n_tiles, config.grid_n) * mixed);

  // A pass may have fewer n-tiles than warps.
  const double busy =
      static_cast<double>(ceil_div<int64_t>(n_tiles, config.grid_n)) / (passes * config.warps_n);
  const bool table_conflicts = geometry.decoder.roomy_table > 0 && !config.roomy_table;

  const CostModel& cost = *target.costs;
  const double per_k_tile = cost.stream_issue + (has_sub_scales(geometry) ? cost.stream_sub_scales : 0) +
                            (table_conflicts ? cost.stream_table_conflicts : 0) +
                            (config.tokens > 1 ? cost.stream_two_tokens : 0) +
                            (config.tokens > 8 ? cost.stream_nine_tokens : 0);
  const double issuing =
      (ceil_div(config.consumer_warps() * resident, 4) * evenness + cost.stream_stalled_warps) * per_k_tile;
  const double bytes = config.tokens * config.x_stride / cost.stream_x_rate +
                       config.x_offset * evenness * busy / cost.stream_weight_rate;
  const double moving = resident * (bytes * (1 + cost.stream_split_k_share * config.split_k_bits) +
                                    (config.bulk_copies ? cost.stream_bulk_copy * config.tokens : 0));
  const double latency =
      cost.stream_latency * larger<double>(1.0 / (config.stages - 1), round_trips(request, config));
  const double copying =
      config.bulk_copies
          ? 0
          : larger(config.x_offset / cost.stream_cp_async_rate,
                   cost.stream_cp_async_x * config.tokens * config.warps_k / config.token_warps);
  const double per_pass = ceil_div(k_tiles, config.warps_k) * overlapped(issuing, moving, latency, copying) +
                          cost.stream_pass +
                          (cost.stream_reduce_token * config.tokens + cost.stream_reduce) * config.warps_k;

  const double starting = starts_early(config, target, resident) ? 0
                          : resident == 2                        ? cost.stream_start_paired
                                                                 : cost.stream_start_late;
  // Wider formats wait for memory instead.
  const bool waits_for_table =
      config.tokens == 1 && geometry.decoder.table > 0 && geometry.bits_per_weight() < 3;
  const double splitting = cost.stream_split_k + (waits_for_table ? resident * cost.stream_split_table : 0);
  const double cycles = passes * per_pass + cost.stream_launch + splitting * config.split_k_bits + starting +
                        (request.has_norm && config.normed_cols == 0 ? cost.stream_norm_launch : 0);
  if (request.block_tokens == 0) return cycles;
  return (cycles + (passes > 1 ? cost.stream_expert_pass * per_pass : 0)) *
         (resident == 2 ? cost.stream_expert_pairing : 1);
}

// Completes a config whose grid_n and warps_n are set.
void list_depths(const GemmRequest& request, const Target& target, StreamConfig config, int resident,
                 const Offer<StreamConfig>& offer) {
  for (const int warps_k : {1, 2, 3, 4, 6, 8, 12, 16}) {
    config.warps_k = warps_k;
    config.token_warps = token_warps(request, config);
    if (warps_k % request.geometry.k_tiles_per_k_block() != 0 ||
        config.threads() > 32 * StreamConfig::max_warps)
      continue;
    config.normed_cols = normed_cols(request, config);
    config.lay_out(request.geometry);
    const bool half = 2 * config.threads() <= 32 * StreamConfig::max_warps;
    for (int sharing = half ? 2 : 1; sharing >= resident; --sharing) {
      config.stages = smaller((shared_budget(target, sharing) - config.stages_offset) / config.stage_bytes,
                              StreamConfig::max_stages);
      if (config.stages < 2) continue;
      const bool is_early = starts_early(config, target, resident);
      if (is_early && !may_start_early(request, target)) continue;
      config.prefetch_bytes = is_early ? round_up((48 << 10) / config.warps_n, 16) : 0;
      offer(config, estimate(request, target, config, resident));
      if (config.stages >= 4) break;
    }
  }
}

// A block takes one n-tile of a token's experts side by side, so each of its warps along N has its own row of
// x.
void list_summing_configs(const GemmRequest& request, const Target& target, StreamConfig config,
                          const Offer<StreamConfig>& offer) {
  const int64_t tiles = int64_t{request.tokens / request.summed_choices} * request.n_tiles();
  config.grid_n = static_cast<int>(clamped<int64_t>(tiles, 1, target.multiprocessors));
  config.token_warps = 1;
  config.sums_choices = true;
  const int k_tiles_per_k_block = request.geometry.k_tiles_per_k_block();
  const auto k_tiles = static_cast<int>(request.geometry.k_blocks(request.cols)) * k_tiles_per_k_block;
  const CostModel& cost = *target.costs;
  constexpr int most_side_by_side = 9;
  const bool may_split = config.bulk_copies && 2 * tiles <= target.multiprocessors;
  for (config.warps_n = 1; config.warps_n <= smaller(request.summed_choices, most_side_by_side);
       ++config.warps_n) {
    const int parts = ceil_div(request.summed_choices, config.warps_n);
    config.split_k_bits = may_split && parts == 2 ? 1 : 0;
    config.tokens = config.warps_n;
    for (config.warps_k = k_tiles_per_k_block; config.threads() <= 32 * StreamConfig::max_warps;
         config.warps_k += k_tiles_per_k_block) {
      config.lay_out(request.geometry);
      // Half an SM can start beside the launch before.
      const int sharing =
          config.split_k_bits > 0 && 2 * config.threads() <= 32 * StreamConfig::max_warps ? 2 : 1;
      config.stages = smaller((shared_budget(target, sharing) - config.stages_offset) / config.stage_bytes,
                              StreamConfig::max_stages);
      if (config.stages < 2) continue;
      const double stage =
          overlapped((ceil_div(config.consumer_warps(), 4) + cost.stream_stalled_warps) * cost.stream_issue,
                     cost.stream_latency / (config.stages - 1));
      offer(config,
            (parts >> config.split_k_bits) * (ceil_div(k_tiles, config.warps_k) * stage + cost.stream_pass) +
                (sharing == 2 ? 0 : cost.stream_start_late));
    }
  }
}

}  // namespace

void list_stream_configs(const GemmRequest& request, const Target& target, bool hopper,
                         const Offer<StreamConfig>& offer) {
  StreamConfig config{};
  config.tokens = smaller(request.tile_tokens(), StreamConfig::max_tokens);
  config.bulk_copies = hopper;
  if (request.summed_choices > 0) return list_summing_configs(request, target, config, offer);
  const int granule = request.gated ? 2 : 1;
  const int64_t tiles = request.token_tiles(config.tokens);
  const int most_splits = hopper && tiles == 1 && request.geometry.k_blocks(request.cols) > 1 ? 2 : 1;
  for (const int resident : {1, 2}) {
    for (config.split_k_bits = 0; config.split_k() <= most_splits; ++config.split_k_bits) {
      config.grid_n = larger(target.multiprocessors * resident / config.split_k(), 1);
      const int64_t share = ceil_div<int64_t>(tiles * request.n_tiles() / granule, config.grid_n) * granule;
      if (resident == 2 && tiles * request.n_tiles() < config.grid_n - config.grid_n / 16) continue;
      for (config.warps_n = granule; config.warps_n <= smaller<int64_t>(share, 8);
           config.warps_n += granule) {
        if (config.split_k() > 1 && config.warps_n != share) continue;
        list_depths(request, target, config, resident, offer);
        if (config.tokens > 1 || request.geometry.decoder.roomy_table == 0) continue;
        StreamConfig roomy = config;
        roomy.roomy_table = true;
        list_depths(request, target, roomy, resident, offer);
      }
    }
  }
}

}  // namespace qc::kernels
