// The kernels that run before and after a main loop. None depends on the format.
#pragma once

#include <quixicore/sdk/detail/problem.hpp>

namespace qc::sdk::detail {

// Copies x to dense, aligned rows, permuting its columns if asked. A block takes a token.
struct Staging {
  Rows x;
  qc_dtype dtype;
  int32_t cols;
  const int32_t* perm;  // may be null
  void* staged;
  // When set, f32 rows become f16, each scaled by a power of two that is undone by this factor.
  float* token_scale;
  uint32_t* status;
};

// Finds each token's largest keys, best first. A block takes a token.
struct Ranking {
  const uint64_t* keys;  // [tokens, candidates]
  int32_t candidates;
  Selected selected;
  uint64_t* ranked;  // when set, gets the keys in place of `selected`
};

inline constexpr int helper_threads = 512;

struct GemmHelpers {
  const void* stage;       // (Staging)
  const void* add_splits;  // (Problem, const float4* partial_sums, int splits); a thread for each quad
  const void* gate;        // (Problem, const float* sums), where sums is [tokens, rows]
  const void* rank;        // (Ranking)
};

GemmHelpers gemm_helpers();

}  // namespace qc::sdk::detail
