// The constants of the cost model. `scripts/tune` fits them to the GPU at hand, and rewrites their values
// here. These come from an H100 and an H200. A rate is in bytes for each cycle of an SM, and a plain number
// in cycles.
#pragma once

namespace qc::kernels {

struct CostModel {
  // The streaming kernel
  double stream_issue = 201;            // A warp's k-tile, for one token
  double stream_sub_scales = 14;        // More with sub-scales
  double stream_table_conflicts = 79;   // More when lanes share a table
  double stream_two_tokens = 136;       // More from two tokens on
  double stream_nine_tokens = 99;       // More again from nine
  double stream_stalled_warps = 0.8;    // Stalls, as more warps on each of an SM's schedulers
  double stream_x_rate = 280;           // Of x
  double stream_weight_rate = 17.9;     // Of W
  double stream_split_k_share = 0.047;  // The share of time that split-K adds to both
  double stream_bulk_copy = 15.1;       // To start the copy of a token's row
  double stream_latency = 597;          // From a request to its data
  double stream_cp_async_rate = 67;     // At which one warp issues cp.async for W
  double stream_cp_async_x = 14.5;      // To issue it for a k-tile of a token
  double stream_pass = 635;             // A pass's epilogue
  double stream_reduce = 32;            // More for each warp along K
  double stream_reduce_token = 28;      // And for each of its tokens
  double stream_start_paired = 190;     // To start with two blocks on an SM
  double stream_start_late = 1810;      // To start only after the launch before
  double stream_launch = 1760;          // Any launch
  double stream_split_k = 199;          // A cluster's reduction
  double stream_split_table = 1200;     // More for each block of an SM, with a table and under 3 bits
  double stream_norm_launch = 4000;     // A norm in a launch of its own
  double stream_expert_pass = 0.75;     // Passes lost where a share has two experts
  double stream_expert_pairing = 0.98;  // The factor on experts' time with two blocks on an SM

  // The multistage kernel
  double ampere_issue = 214;            // A warp's k-tile
  double ampere_sub_scales = 207;       // More with sub-scales
  double ampere_token = 8.3;            // More for each token
  double ampere_stalled_warps = 1.1;    // A lone warp cannot keep its scheduler busy
  double ampere_latency = 2710;         // From a request to its data
  double ampere_epilogue = 875;         // A tile's epilogue
  double ampere_epilogue_token = 56;    // More for each token
  double ampere_reduce = 9100;          // Split-K's second launch
  double ampere_reduce_output = 0.78;   // More for each output of an SM
  double ampere_reduce_partial = 0.14;  // And for each of its partial sums

  // The Hopper kernel
  double hopper_issue = 34;                 // A warpgroup's k-tile
  double hopper_dequantize = 105;           // More for each tile of a warp
  double hopper_sub_scales = 76;            // More again with sub-scales
  double hopper_mma = 4;                    // On the tensor cores, for each such tile and token
  double hopper_int8_scaling = 0.7;         // To shift int8 sums, for each token
  double hopper_expanded_issue = 440;       // In place of those, for expanded weights
  double hopper_operand_a = 128;            // To read such a tile from registers
  double hopper_lone_issue = 2.58;          // The factor on issuing, for a warpgroup that is alone
  double hopper_lone_mma = 0.21;            // The share of its wgmma that it cannot overlap
  double hopper_throttle = 1.067;           // The factor on wgmma from the power limit
  double hopper_multicast_throttle = 1.05;  // The same with multicast
  double hopper_l2_rate = 59;               // From L2
  double hopper_memory_rate = 17.1;         // From memory
  double hopper_x_latency = 2150;           // From a request for x to its data
  double hopper_x_latency_of_two = 2600;    // The same in a ring of two stages
  double hopper_weight_latency = 1270;      // The same for W
  double hopper_tile = 4000;                // A tile's start and epilogue
  double hopper_split_k = 200;              // For each block that shares K
  double hopper_reduce = 0.12;              // For each accumulator that it sends
  double hopper_start_late = 1180;          // To start only after the launch before
  double hopper_start_brief = 4200;         // The same for a tile of 16 tokens
};

// Above this many tokens, expanding the weights to int8 once is quicker than decoding them for each tile.
inline constexpr int most_unexpanded_tokens = 768;
inline constexpr long long most_expanded_bytes = 1 << 29;

// Bytes of the next product's weights. More would hold up the small reads with which every launch starts. A
// brief product has most of its own before it starts, and so leaves the memory idle for longer. A small one
// fetches its own.
inline constexpr long long prefetched_bytes = 4 << 20;
inline constexpr long long prefetched_by_brief_product = 8 << 20;
inline constexpr long long brief_product_bytes = 16 << 20;
inline constexpr unsigned least_prefetched_weights = 6 << 20;

inline constexpr CostModel built_in_costs;

}  // namespace qc::kernels
