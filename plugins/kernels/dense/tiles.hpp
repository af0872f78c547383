// The tiles of the dense matmul kernels, their shared memory, and the choice among them.
#pragma once

#include <kernels/dense/product.hpp>

namespace qc::kernels::dense {

inline constexpr int stage_cols = 128;   // bytes: one swizzled line of shared memory
inline constexpr int square_lines = 64;  // A transposed operand is staged in squares of this side.
inline constexpr int staging_bytes_per_warp = 2304;
inline constexpr int most_tile_tokens = 128;
inline constexpr int most_tile_rows = 256;
inline constexpr int factor_bytes = 4096;

struct Extents {
  int32_t tokens;
  int32_t rows;
  bool x_is_transposed = false;
  bool w_is_transposed = false;
};

struct Corner {
  int token;
  int row;
};

struct AmpereTile {
  int tokens, rows;            // of a block
  int warp_tokens, warp_rows;  // of a warp
  int stages;

  [[nodiscard]] QC_HD constexpr int threads() const {
    return 32 * (tokens / warp_tokens) * (rows / warp_rows);
  }
  [[nodiscard]] QC_HD constexpr int stage_bytes() const { return (tokens + rows) * stage_cols; }
  [[nodiscard]] QC_HD constexpr int shared_bytes() const { return stages * stage_bytes(); }
  [[nodiscard]] int64_t count(Extents product) const {
    return int64_t{ceil_div(product.tokens, tokens)} * ceil_div(product.rows, rows);
  }
};

QC_HD constexpr AmpereTile ampere_tile(Operands operands, bool is_large) {
  if (is_large) return {128, 128, 32, 64, 3};
  return operands == Operands::halves ? AmpereTile{64, 64, 32, 32, 4} : AmpereTile{32, 32, 16, 32, 6};
}

// Small tiles serve where large ones would be mostly empty, or too few.
inline bool takes_large_ampere_tile(Extents product, int multiprocessors) {
  return product.tokens > 64 && 3 * ampere_tile(Operands::int8, true).count(product) >= multiprocessors;
}

inline constexpr int hopper_tile_rows[] = {256, 192, 128, 64, 32};

// fp8 needs a second set of accumulators, and a transposed operand whole squares.
constexpr bool has_hopper_tile(Operands operands, int rows) {
  if (operands == Operands::e4m3) return rows <= 192;
  if (operands == Operands::halves) return rows >= square_lines;
  return rows != 192;  // wgmma_int8 has no such form.
}

// A cluster is one block, or a pair of neighbouring tiles that share the loading of their common operand.
struct HopperTiling {
  static constexpr int threads = 384;
  static constexpr int most_stages = 32;
  static constexpr int factor_stages = 2;
  static constexpr int barrier_bytes = 16;  // of a stage
  static constexpr int staging_bytes = 8 * staging_bytes_per_warp;
  static constexpr int bytes_after_ring =
      staging_bytes + factor_stages * (factor_bytes + barrier_bytes) + most_stages * barrier_bytes;

  int tokens;        // 64 or 128, or a smaller multiple of 16 that covers M
  int rows;          // one of hopper_tile_rows
  int token_blocks;  // 2 when the pair shares weights
  int row_blocks;    // 2 when it shares tokens
  int stages;
  int band;  // The clusters' tiles run down this many along M before they move along N, to meet in L2.

  [[nodiscard]] QC_HD int cluster_blocks() const { return token_blocks * row_blocks; }
  [[nodiscard]] QC_HD int consumer_warps() const { return tokens > 64 ? 8 : 4; }
  [[nodiscard]] QC_HD int token_box() const { return tokens / row_blocks; }
  [[nodiscard]] QC_HD int row_box() const { return rows / token_blocks; }

  // Clusters' tiles along M and along N.
  [[nodiscard]] QC_HD int down(Extents product) const {
    return ceil_div(product.tokens, tokens * token_blocks);
  }
  [[nodiscard]] QC_HD int across(Extents product) const { return ceil_div(product.rows, rows * row_blocks); }
  [[nodiscard]] int64_t all_blocks(Extents product) const {
    return int64_t{down(product)} * across(product) * cluster_blocks();
  }
  [[nodiscard]] int resident_blocks(Extents product, int multiprocessors) const {
    const int clusters = larger(multiprocessors / cluster_blocks(), 1);
    return static_cast<int>(smaller<int64_t>(all_blocks(product), clusters * cluster_blocks()));
  }

  // Shared memory: | stages of x and w | the warps' staging | factors | barriers of the factors, of the
  // stages |
  [[nodiscard]] QC_HD int stage_bytes() const { return (tokens + rows) * stage_cols; }
  [[nodiscard]] QC_HD int staging_offset() const { return stages * stage_bytes(); }
  [[nodiscard]] QC_HD int factors_offset() const { return staging_offset() + staging_bytes; }
  [[nodiscard]] QC_HD int barriers_offset() const { return factors_offset() + factor_stages * factor_bytes; }
  [[nodiscard]] int shared_bytes() const { return staging_offset() + bytes_after_ring; }

  // Sets what follows from the tile and the pair.
  [[nodiscard]] HopperTiling completed(int shared_limit) const {
    constexpr int band_tokens = 2048;
    return {tokens,
            rows,
            token_blocks,
            row_blocks,
            smaller(most_stages, (shared_limit - bytes_after_ring) / stage_bytes()),
            band_tokens / (tokens * token_blocks)};
  }
};

// Cycles for each stage: the waves of tiles, times the slowest of the tensor cores, shared memory and
// L2.
inline int64_t estimated_cycles(const HopperTiling& tiling, Extents product, int multiprocessors) {
  constexpr int l2_bytes_per_cycle = 32;
  const int multiplying = tiling.consumer_warps() / 4 * larger(2 * tiling.rows, 64 + tiling.rows);
  const int loading = (tiling.token_box() + tiling.row_box()) * stage_cols / l2_bytes_per_cycle;
  return ceil_div<int64_t>(tiling.all_blocks(product), multiprocessors) * larger(multiplying, loading);
}

// Of equally fast ones it takes the largest tile, and no pair.
inline HopperTiling choose_hopper_tiling(Operands operands, Extents product, int multiprocessors,
                                         int shared_limit) {
  HopperTiling best{};
  int64_t least_cycles = INT64_MAX;
  const auto consider = [&](HopperTiling tiling) {
    const int64_t cycles = estimated_cycles(tiling, product, multiprocessors);
    if (cycles >= least_cycles) return;
    least_cycles = cycles;
    best = tiling;
  };
  for (int tokens =
           product.tokens > 64 ? 128 : round_up(product.tokens, product.x_is_transposed ? square_lines : 16);
       ; tokens = 64) {
    for (const int rows : hopper_tile_rows) {
      if (!has_hopper_tile(operands, rows)) continue;
      consider({tokens, rows, 1, 1, 0, 0});
      // The copy engine is slow with the half squares that sharing a transposed operand takes.
      if (product.tokens > tokens && !product.w_is_transposed) consider({tokens, rows, 2, 1, 0, 0});
      if (tokens >= 64 && product.rows > rows && !product.x_is_transposed)
        consider({tokens, rows, 1, 2, 0, 0});
    }
    if (tokens <= 64) return best.completed(shared_limit);
  }
}

}  // namespace qc::kernels::dense
