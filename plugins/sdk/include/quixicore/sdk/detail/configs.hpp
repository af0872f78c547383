// The shape of a launch of each main loop, and the shared memory that follows from it.
#pragma once

#include <quixicore/sdk/detail/layout.hpp>

namespace qc::sdk::detail {

struct Share {
  int32_t begin;
  int32_t end;
};

// One of `parts` runs of nearly equal length, each a whole number of granules.
QC_HD Share share_of(uint32_t total, uint32_t parts, uint32_t index, uint32_t granule = 1) {
  const uint32_t length = total / granule / parts;
  const uint32_t extra = total / granule % parts;
  const uint32_t begin = length * index + smaller(index, extra);
  return {static_cast<int32_t>(begin * granule),
          static_cast<int32_t>((begin + length + (index < extra ? 1 : 0)) * granule)};
}

// Floats from one token's sums to the next in shared memory. The padding spreads a warp's stores over the
// banks.
QC_HD constexpr int sums_stride(int panels) { return panels * panel_rows + 4; }

struct StreamConfig {
  static constexpr int max_tokens = 16;
  static constexpr int max_stages = 8;
  static constexpr int barrier_bytes = 256;
  // At 96 registers an SM holds 20 warps: one such block, or two of half the size.
  static constexpr int max_warps = 20;

  int tokens;       // in a pass
  int teams;        // each takes an equal share of the panels
  int split_bits;   // a team has 2^split_bits blocks, which share K as a cluster
  int panel_warps;  // consumer warps side by side along N, a panel each
  int slab_warps;   // and along K, a slab of each stage each
  int token_warps;  // producer warps that copy activations
  int stages;
  bool bulk_copies;  // by the copy engine, not by cp.async
  bool roomy_table;
  int prefetch_bytes;  // of each panel of the first pass, which go to L2 once the ring is full

  // Set by lay_out().
  int panel_bytes;  // one panel's weights in a stage
  int x_offset;     // within a stage
  int x_stride;
  int stage_bytes;
  int decoders_offset;
  int stages_offset;
  int inbox_quads;  // sums received from each block of the team

  [[nodiscard]] QC_HD int splits() const { return 1 << split_bits; }
  [[nodiscard]] QC_HD int consumer_warps() const { return panel_warps * slab_warps; }
  [[nodiscard]] QC_HD int threads() const { return 32 * (consumer_warps() + 1 + token_warps); }
  [[nodiscard]] QC_HD int shared_bytes() const { return stages_offset + stages * stage_bytes; }

  void lay_out(const Geometry& geometry) {
    panel_bytes = slab_warps / geometry.slabs_per_unit() * geometry.unit_bytes;
    x_offset = panel_warps * panel_bytes;
    x_stride = slab_warps * slab_length * 2 + 16;  // 16 more, so that ldmatrix meets no bank conflict
    const int sums_bytes = slab_warps * tokens * sums_stride(panel_warps) * 4;
    stage_bytes = round_up(larger(x_offset + tokens * x_stride, sums_bytes), 128);
    inbox_quads = split_bits > 0 ? ceil_div(tokens, splits()) * panel_warps * (panel_rows / 4) : 0;
    decoders_offset = barrier_bytes + splits() * inbox_quads * 16;
    stages_offset = decoders_offset + (roomy_table ? geometry.decoder.roomy_table : geometry.decoder.table) +
                    2 * consumer_warps() * geometry.decoder.per_tile;
  }
};

struct AmpereConfig {
  static constexpr int panels = 4;  // a warp for each
  static constexpr int threads = 32 * panels;
  static constexpr int max_stages = 3;

  int tokens;  // 32, 64 or 128; fixed by the instantiation
  int teams;   // along N
  int splits;  // blocks that share K; their sums meet in the workspace
  int stages;

  // As many as the registers allow.
  QC_HD static constexpr int blocks_per_multiprocessor(int tokens) { return 4 - tokens / 64; }

  // Activations, then for each tile one slab of codes and all its side bytes.
  [[nodiscard]] QC_HD constexpr int stage_bytes(const Geometry& geometry) const {
    const int tile_bytes = geometry.unit_bytes / 2 - (geometry.slabs_per_unit() - 1) * geometry.slab_bytes;
    return tokens * slab_length * 2 + 2 * panels * tile_bytes;
  }
  // The stages, then the decoders' memory. The sums reuse both.
  [[nodiscard]] int shared_bytes(const Geometry& geometry) const {
    const int decoder_bytes = geometry.decoder.ampere_table + 2 * panels * geometry.decoder.per_tile;
    return larger(stages * stage_bytes(geometry) + decoder_bytes, tokens * sums_stride(panels) * 4);
  }
};

// What an instantiation of the Hopper kernel fixes.
struct HopperShape {
  int tokens;
  int warp_tiles;  // tiles of 16 rows for each warp

  int max_threads;

  [[nodiscard]] QC_HD constexpr int group_panels() const { return 2 * warp_tiles; }
  // Boxes of 64 columns that a warpgroup takes from one stage of activations.
  [[nodiscard]] QC_HD constexpr int stage_boxes() const { return tokens > 128 ? 1 : 2; }
  [[nodiscard]] QC_HD constexpr int box_bytes() const { return tokens * 128; }
  // These need a whole warpgroup of producers, to take its registers. Their blocks may do several tiles.
  [[nodiscard]] QC_HD constexpr bool is_large() const { return tokens * warp_tiles >= 256; }
};

struct TilePlace {
  int32_t token_tile;
  int32_t team;
};

struct HopperConfig {
  static constexpr int max_stages = 8;
  static constexpr int barrier_bytes = 256;

  HopperShape shape;
  int teams;        // along N; each takes an equal share of the panels
  int short_teams;  // the last of those, with one warpgroup's panels each, which even out the last wave
  int splits;       // blocks in a team, which share K as a cluster
  int row_groups;   // consumer warpgroups side by side along N
  int unit_groups;  // and along K, a unit of each stage each; like splits, a power of two
  int weight_stages;
  int token_stages;
  int sharers;      // neighbouring teams that load x together, as a cluster: 1 or 2
  int band_tiles;   // tiles of tokens that all teams finish before the next ones
  int most_blocks;  // If there are more tiles, a block does several. 0 for no limit.

  // Set by lay_out(). The ring of activations comes first.
  int token_stage_bytes;
  int weight_stage_bytes;
  int weights_offset;
  int decoders_offset;
  int barriers_offset;
  int sums_stages;  // the last of the ring of activations, which the sums borrow between tiles
  int sums_offset;

  // Set by cut().
  int tile_tokens;
  int box_rows;  // that each sharer loads
  uint32_t token_tiles;
  uint32_t tiles;

  [[nodiscard]] QC_HD int panels() const { return row_groups * shape.group_panels(); }
  [[nodiscard]] QC_HD int consumer_warps() const { return 4 * row_groups * unit_groups; }
  [[nodiscard]] QC_HD int threads() const { return 32 * (consumer_warps() + (shape.is_large() ? 4 : 2)); }
  [[nodiscard]] QC_HD int shared_bytes() const { return barriers_offset + barrier_bytes; }

  [[nodiscard]] QC_HD Share team_panels(int all_panels, int granule, int team) const {
    const int of_full_teams = all_panels - short_teams * shape.group_panels();
    const int short_team = team - (teams - short_teams);
    if (short_team < 0) return share_of(of_full_teams, teams - short_teams, team, granule);
    return {of_full_teams + short_team * shape.group_panels(),
            of_full_teams + (short_team + 1) * shape.group_panels()};
  }

  // Token tiles vary fastest, so that blocks which share weights run together. Bands keep their x in L2.
  [[nodiscard]] QC_HD TilePlace locate(uint32_t number, uint32_t sharing) const {
    const uint32_t band = band_tiles;
    uint32_t cluster = number / sharing;
    uint32_t first = 0;
    if (band < token_tiles) {
      first = cluster / (band * (teams / sharing)) * band;
      cluster -= first * (teams / sharing);
    }
    const uint32_t width = smaller(band, token_tiles - first);
    return {static_cast<int32_t>(first + cluster % width),
            static_cast<int32_t>(cluster / width * sharing + number % sharing)};
  }

  // For each launch: that many tiles, of that many tokens.
  void cut(int count, int length) {
    tile_tokens = length;
    box_rows = sharers == 1 ? length : round_up(ceil_div(length, sharers), 8);
    token_tiles = count;
    tiles = token_tiles * teams;
  }
  [[nodiscard]] uint32_t blocks() const {
    return splits * (most_blocks > 0 ? smaller<uint32_t>(tiles, most_blocks) : tiles);
  }

  void lay_out(const Geometry& geometry) {
    token_stage_bytes = unit_groups * shape.stage_boxes() * shape.box_bytes();
    weight_stage_bytes = panels() * unit_groups * geometry.unit_bytes;
    weights_offset = token_stages * token_stage_bytes;
    const int sums_bytes = unit_groups * shape.tokens * sums_stride(panels()) * 4;
    if (most_blocks > 0) {
      sums_stages = smaller(sums_bytes / token_stage_bytes, token_stages);
      sums_offset = (token_stages - sums_stages) * token_stage_bytes;
      weights_offset = round_up(sums_offset + sums_bytes, 128);
    }
    decoders_offset = round_up(weights_offset + weight_stages * weight_stage_bytes, 128);
    const int decoder_bytes =
        geometry.decoder.table + consumer_warps() * shape.warp_tiles * geometry.decoder.per_tile;
    barriers_offset = larger(decoders_offset + decoder_bytes, sums_bytes);  // The last sums reuse it all.
  }
};

}  // namespace qc::sdk::detail
