// Which main loop runs, and in what shape. Plain functions of the problem and the GPU's description.
#pragma once

#include <string>
#include <vector>

#include <kernels/qgemm/heuristics/constants.hpp>
#include <kernels/qgemm/mainloop/configs.hpp>

namespace qc::kernels {

enum class Variant { stream_sm80, stream_sm90, tile_sm80, tile_sm90 };

const char* variant_name(Variant variant);

struct GemmRequest {
  Geometry geometry;
  int32_t tokens;
  int32_t rows;  // of all matrices that share the launch
  int32_t cols;
  int32_t block_tokens;  // tokens that share an expert; 0 when there are no experts
  bool gated;
  bool batch_invariant;
  std::string variant = "auto";
  int32_t launch_shape = -1;  // When it is not negative, that one of those on offer, however slow.
  bool rounds_f32 = false;    // x is f32, and is to be taken as bf16
  bool is_int8 = false;
  bool is_expanded = false;    // Then the geometry is that of layout/expanded.hpp.
  bool has_norm = false;       // that a streaming kernel could apply
  int32_t summed_choices = 0;  // If it is not 0, that many tokens at a time are weighted and added up.

  [[nodiscard]] int32_t n_tiles() const { return ceil_div(rows, n_tile_rows); }
  // See int8_outliers.hpp. They make a token's rounding depend on the others, and are not worth their time
  // beside the error of weights of under 4 bits.
  [[nodiscard]] bool may_have_outliers() const {
    return is_int8 && !batch_invariant && block_tokens == 0 && geometry.bits_per_weight() >= 4;
  }
  // The most tokens that can go in one tile.
  [[nodiscard]] int32_t tile_tokens() const {
    return block_tokens > 0 ? smaller(block_tokens, tokens) : tokens;
  }
  [[nodiscard]] int64_t token_tiles(int32_t length) const {
    return block_tokens > 0 ? int64_t{ceil_div(tokens, block_tokens)} * ceil_div(block_tokens, length)
                            : ceil_div(tokens, length);
  }
};

struct Target {
  int multiprocessors;
  int shared_bytes_per_block;
  int shared_bytes_per_multiprocessor;
  int compiled_arch;                 // of the code that this GPU runs
  bool has_all_ampere_tiles = true;  // or only that of 64 tokens
  const CostModel* costs = &built_in_costs;
};

// Only the variant's own configuration is set.
struct GemmChoice {
  Variant variant;
  StreamConfig stream;
  AmpereConfig ampere;
  HopperConfig hopper;
  bool expands;  // The weights become int8 in the workspace first.
};

// The request must not be empty. The choice also serves fewer tokens. Throws when a forced variant cannot
// run.
GemmChoice choose_gemm(const GemmRequest& request, const Target& target);

// The estimated cycles of each launch shape on offer, in the order that `launch_shape` counts.
std::vector<double> estimate_launch_shapes(const GemmRequest& request, const Target& target);

// Workspace for the accumulators of blocks that share K.
uint64_t split_k_bytes(const GemmRequest& request, const GemmChoice& choice);

std::string explain_gemm(const GemmRequest& request, const Target& target, const GemmChoice& choice);

// The least length that needs no more tiles than `most` does.
constexpr int even_tile_length(int32_t tokens, int most) { return ceil_div(tokens, ceil_div(tokens, most)); }

// Token counts that share a choice: each count up to 16, then steps of 32 up to 512, of 128 up to 4096,
// and one class for the rest.
constexpr int size_class(int32_t tokens) {
  if (tokens <= 16) return tokens - 1;
  if (tokens <= 512) return 15 + ceil_div(tokens, 32);
  return 31 + ceil_div(smaller(tokens, 4097) - 512, 128);
}

constexpr int32_t largest_of_size_class(int size) {
  if (size < 16) return size + 1;
  if (size < 32) return (size - 15) * 32;
  return size < 60 ? 512 + (size - 31) * 128 : 1 << 29;
}

}  // namespace qc::kernels
