// The shape of a launch of each main loop, and the shared memory that follows from it.
#pragma once

#include <kernels/qgemm/layout/prepared.hpp>

namespace qc::kernels {

// The named barriers of a block's consumer warps.
enum GemmBarrier { mainloop_done_barrier = 1, accumulators_staged_barrier, table_filled_barrier };

// Floats from one token's accumulators to the next in shared memory. The padding spreads a warp's stores over
// the banks.
QC_HD constexpr int acc_stride(int n_tiles) { return n_tiles * n_tile_rows + 4; }

struct StreamConfig {
  static constexpr int max_tokens = 16;
  static constexpr int max_stages = 8;
  static constexpr int barrier_bytes = 384;
  static constexpr int lane_sums_offset = 128;  // 32 floats, for a norm or a sum of choices
  static constexpr int reduce_barrier_offset = barrier_bytes - 8;
  // At 96 registers an SM holds 20 warps: one such block, or two of half the size.
  static constexpr int max_warps = 20;
  static constexpr int max_token_warps = 3;
  static constexpr int rounded_at_once = 8;    // k-tiles of f32 activations that a token warp has in flight
  static constexpr int normed_per_warp = 512;  // columns of x that a consumer warp holds for a norm

  int tokens;        // in a pass
  int grid_n;        // clusters along N, which take equal shares of the n-tiles
  int split_k_bits;  // a cluster has 2^split_k_bits blocks, which share K
  int warps_n;       // consumer warps side by side along N, an n-tile each
  int warps_k;       // and along K, a k-tile of each stage each
  int token_warps;   // producer warps that copy activations
  int stages;
  bool bulk_copies;  // by the copy engine, not by cp.async
  bool roomy_table;
  bool sums_choices;   // See scheduler/choices.cuh.
  int prefetch_bytes;  // of each n-tile of the first pass, which go to L2 once the ring is full
  int normed_cols;     // If it is not 0, the consumers can apply a norm to one token, and keep that many
                       // columns.

  // Set by lay_out().
  int n_tile_bytes;  // one n-tile's weights in a stage
  int x_offset;      // within a stage
  int x_stride;
  int stage_bytes;
  int normed_offset;
  int decoders_offset;
  int stages_offset;
  int reduce_buffer_quads;  // accumulators received from each block of the cluster

  [[nodiscard]] QC_HD int split_k() const { return 1 << split_k_bits; }
  [[nodiscard]] QC_HD int consumer_warps() const { return warps_n * warps_k; }
  [[nodiscard]] QC_HD int threads() const { return 32 * (consumer_warps() + 1 + token_warps); }
  [[nodiscard]] QC_HD int shared_bytes() const { return stages_offset + stages * stage_bytes; }

  void lay_out(const Geometry& geometry) {
    n_tile_bytes = warps_k / geometry.k_tiles_per_k_block() * geometry.k_block_bytes;
    x_offset = warps_n * n_tile_bytes;
    x_stride = warps_k * k_tile_cols * 2 + 16;  // 16 more, so that ldmatrix meets no bank conflict
    const int acc_bytes = warps_k * tokens * acc_stride(warps_n) * 4;
    stage_bytes = round_up(larger(x_offset + tokens * x_stride, acc_bytes), 128);
    reduce_buffer_quads = split_k_bits > 0 ? ceil_div(tokens, split_k()) * warps_n * (n_tile_rows / 4) : 0;
    normed_offset = barrier_bytes + split_k() * reduce_buffer_quads * 16;
    decoders_offset = normed_offset + 2 * normed_cols;
    stages_offset = decoders_offset + (roomy_table ? geometry.decoder.roomy_table : geometry.decoder.table) +
                    2 * consumer_warps() * geometry.decoder.per_tile;
  }
};

struct AmpereConfig {
  static constexpr int n_tiles = 4;  // a warp for each
  static constexpr int threads = 32 * n_tiles;
  static constexpr int max_stages = 3;

  int tokens;   // 32, 64 or 128; fixed by the instantiation
  int grid_n;   // blocks along N
  int split_k;  // blocks that share K; their accumulators meet in the workspace
  int stages;
  bool is_int8 = false;  // Then there is one tile, of int8_tokens.

  static constexpr int int8_tokens = 128;

  // As many as the registers allow.
  QC_HD static constexpr int blocks_per_multiprocessor(int tokens) { return 4 - tokens / 64; }

  [[nodiscard]] QC_HD constexpr int x_row_bytes() const { return k_tile_cols * (is_int8 ? 1 : 2); }
  // With the shifts and scales of int8, which follow the codes.
  [[nodiscard]] QC_HD constexpr int x_bytes() const { return tokens * (x_row_bytes() + (is_int8 ? 8 : 0)); }

  // Activations, then for each tile one k-tile of codes and all its side bytes.
  [[nodiscard]] QC_HD constexpr int stage_bytes(const Geometry& geometry) const {
    const int tile_bytes =
        geometry.k_block_bytes / 2 - (geometry.k_tiles_per_k_block() - 1) * geometry.k_tile_bytes;
    return x_bytes() + 2 * n_tiles * tile_bytes;
  }
  // The stages, then the decoders' memory. The accumulators reuse both.
  [[nodiscard]] int shared_bytes(const Geometry& geometry) const {
    const int decoder_bytes = geometry.decoder.ampere_table + 2 * n_tiles * geometry.decoder.per_tile;
    return larger(stages * stage_bytes(geometry) + decoder_bytes, tokens * acc_stride(n_tiles) * 4);
  }
};

// What an instantiation of the Hopper kernel fixes.
struct HopperShape {
  int tokens;
  int warp_tiles;  // tiles of 16 rows for each warp
  int max_threads;
  bool is_int8 = false;

  constexpr bool operator==(const HopperShape&) const = default;

  [[nodiscard]] QC_HD constexpr int warpgroup_n_tiles() const { return 2 * warp_tiles; }
  // Boxes that a warpgroup takes from one stage of activations.
  [[nodiscard]] QC_HD constexpr int stage_boxes() const { return tokens > 128 || is_int8 ? 1 : 2; }
  [[nodiscard]] QC_HD constexpr int box_cols() const { return is_int8 ? 128 : 64; }
  [[nodiscard]] QC_HD constexpr int box_bytes() const { return tokens * 128; }
  // The shifts and scales of int8 follow its box.
  [[nodiscard]] QC_HD constexpr int warpgroup_x_bytes() const {
    return stage_boxes() * box_bytes() + (is_int8 ? 8 * tokens : 0);
  }
  // These need a whole warpgroup of producers, to take its registers. Their blocks may do several tiles.
  [[nodiscard]] QC_HD constexpr bool is_large() const { return tokens * warp_tiles >= 256; }
};

inline constexpr HopperShape hopper_shapes[] = {{16, 1, 640},        {32, 1, 640},       {64, 1, 640},
                                                {128, 1, 448},       {128, 2, 384},      {256, 1, 384},
                                                {128, 1, 448, true}, {256, 1, 384, true}};

constexpr HopperShape hopper_shape(int tokens, int warp_tiles, bool is_int8) {
  for (const HopperShape& shape : hopper_shapes) {
    if (shape.tokens == tokens && shape.warp_tiles == warp_tiles && shape.is_int8 == is_int8) return shape;
  }
  return {};
}

struct HopperConfig {
  static constexpr int max_stages = 8;
  static constexpr int ring_bytes = 16 * max_stages;
  static constexpr int barrier_bytes = 2 * ring_bytes + 16;  // and the warpgroups' turns

  HopperShape shape;
  int grid_n;        // blocks along N, which take equal shares of the n-tiles
  int tail_blocks;   // the last of those, with one warpgroup's n-tiles each, which even out the last wave
  int split_k;       // blocks that share K, as a cluster
  int warpgroups_n;  // consumer warpgroups side by side along N
  int warpgroups_k;  // and along K, a k-block of each stage each; like split_k, a power of two
  int weight_stages;
  int token_stages;
  int multicast;          // neighbours along N that load x together, as a cluster: 1 or 2
  int band_tiles;         // tiles of tokens that are finished along all N before the next ones
  int persistent_blocks;  // If there are more tiles, a block does several. 0 for no limit.

  // Set by lay_out(). The ring of activations comes first.
  int token_stage_bytes;
  int weight_stage_bytes;
  int weights_offset;
  int decoders_offset;
  int barriers_offset;
  int acc_stages;  // the last of the ring of activations, which the accumulators borrow between tiles
  int acc_offset;

  [[nodiscard]] QC_HD int n_tiles() const { return warpgroups_n * shape.warpgroup_n_tiles(); }
  [[nodiscard]] QC_HD int consumer_warps() const { return 4 * warpgroups_n * warpgroups_k; }
  [[nodiscard]] QC_HD int threads() const { return 32 * (consumer_warps() + (shape.is_large() ? 4 : 2)); }
  [[nodiscard]] QC_HD int shared_bytes() const { return barriers_offset + barrier_bytes; }

  void lay_out(const Geometry& geometry) {
    token_stage_bytes = warpgroups_k * shape.warpgroup_x_bytes();
    weight_stage_bytes = n_tiles() * warpgroups_k * geometry.k_block_bytes;
    weights_offset = token_stages * token_stage_bytes;
    const int acc_bytes = warpgroups_k * shape.tokens * acc_stride(n_tiles()) * 4;
    if (persistent_blocks > 0) {
      acc_stages = smaller(acc_bytes / token_stage_bytes, token_stages);
      acc_offset = (token_stages - acc_stages) * token_stage_bytes;
      weights_offset = round_up(acc_offset + acc_bytes, shape.is_int8 ? 1024 : 128);
    }
    decoders_offset = round_up(weights_offset + weight_stages * weight_stage_bytes, 128);
    const int decoder_bytes =
        geometry.decoder.table + consumer_warps() * shape.warp_tiles * geometry.decoder.per_tile;
    barriers_offset =
        larger(decoders_offset + decoder_bytes, acc_bytes);  // The last accumulators reuse it all.
  }
};

}  // namespace qc::kernels
