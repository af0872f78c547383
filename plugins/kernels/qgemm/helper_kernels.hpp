// The kernels that run before and after a main loop. None depends on the format.
#pragma once

#include <kernels/qgemm/epilogue/weighted_sum.hpp>
#include <kernels/qgemm/int8_outliers.hpp>
#include <quixicore/sdk/cuda/launch.hpp>

namespace qc::kernels {

// Their sum over a permutation is known. It changes if one entry does, and if more do except by a chance of
// 2^-32.
QC_HD uint32_t column_hash(uint32_t column) { return random_bits(1, column, 0); }

// Copies x to dense, aligned rows, permuting its columns if asked. A block takes a token. Unless
// perm is a permutation, every row gets a NaN.
struct Staging {
  Rows x;
  Divisor by_tokens_per_row;
  qc_dtype dtype;
  bool rounds_to_bf16;
  int32_t cols;
  const int32_t* perm;  // may be null
  uint32_t sum_of_hashes;
  void* staged;
  TokenScale* token_scale;  // When it is set, f32 rows become f16, and the redo flags are cleared.
  int32_t n_tiles;
  uint32_t* status;
};

// Finds each token's largest keys, best first. A block takes a token.
struct Ranking {
  const uint64_t* keys;  // [tokens, candidates]
  int32_t candidates;
  Selected selected;
  uint64_t* ranked;           // when set, gets the keys in place of `selected`
  const float* temperatures;  // to be checked; may be null
  uint32_t* status;
};

// Rows of x, aligned to 16 bytes, become int8. Int8Scales has the layout of the other two outputs.
struct Quantizing {
  Rows x;
  Prologue prologue;
  int32_t cols;
  const int32_t* block_expert;  // may be null
  Divisor by_block_tokens;
  uint4* codes;
  float* scales;
  uint32_t* shifts;
  const Outlier* outliers;  // may be null
  OutlierValues* outlier_values;
  bool follows_weights;  // The work on them has waited for x, and may run beside this.
};

inline constexpr int helper_threads = 512;
inline constexpr int choosing_threads = 32 * sampled_tokens;
inline constexpr int most_quantizing_threads = 512;
inline constexpr int rotations_per_thread = 2;
// A norm needs the whole row in registers.
inline constexpr int most_normed_int8_cols = most_quantizing_threads * rotations_per_thread * rotated_cols;

struct GemmHelpers {
  KernelAddress<Staging> stage;
  KernelAddress<Problem, const float4*, int> reduce_split_k;  // a thread for each quad
  KernelAddress<Problem, const float*> gate;                  // of accumulators that are [tokens, rows]
  KernelAddress<Problem, WeightedSum> add_choices;
  KernelAddress<Ranking> rank;
};

GemmHelpers gemm_helpers();

// What reads x for a product in int8.
struct Int8Helpers {
  KernelAddress<Quantizing> quantize;
  KernelAddress<Quantizing, int, Outlier*> choose_outliers;
};

Int8Helpers int8_helpers(qc_dtype dtype, bool has_prologue);

}  // namespace qc::kernels
