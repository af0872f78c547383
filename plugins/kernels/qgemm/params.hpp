// The one argument of each kind of quantized product's kernel.
#pragma once

#include <vector_types.h>
#include <kernels/qgemm/epilogue/weighted_sum.hpp>
#include <kernels/qgemm/int8_outliers.hpp>
#include <kernels/qgemm/prefetch.hpp>
#include <kernels/qgemm/scheduler/schedules.hpp>
#include <quixicore/sdk/cuda/tensor_map.hpp>

namespace qc::kernels {

// The shift that leaves an int8 accumulator as it is. Each one less doubles it.
inline constexpr uint32_t no_shift = 32;

// For a product in int8.
struct Int8Scales {
  const float* of_tokens;  // [k-tile][token]
  const uint32_t* shifts;  // likewise; see mma/token_scales.cuh
  const float* of_rows;    // [block of tokens][row of all matrices], if the weights keep none
  // The second is null without outliers. A tile may read past the last token and the last n-tile.
  const OutlierValues* token_outliers = nullptr;
  const OutlierValues* row_outliers = nullptr;

  // N-tiles past the last are taken as the last.
  template <class L>
  [[nodiscard]] QC_HD const float* of_n_tile(const Problem& problem, TokenTile tile, int n_tile) const {
    n_tile = smaller(n_tile, problem.n_tiles - 1);
    if constexpr (L::int8_scale_bytes > 0) {
      return reinterpret_cast<const float*>(problem.n_tile_data<L>(tile.expert(), n_tile) +
                                            int64_t{problem.k_blocks} * L::k_block_bytes);
    } else {
      return of_rows +
             (int64_t{tile.first / problem.block_tokens} * problem.n_tiles + problem.stored_n_tile(n_tile)) *
                 n_tile_rows;
    }
  }
};

// See layout/expanded.hpp. The matrices go one after another.
struct Expanding {
  Problem problem;
  Int8Scales scales;
  EvenSplit shares;  // of the k-blocks of all tiles of rows, among the warps
  uint8_t* to;
  bool follows_gathering;  // It has waited for the work before, and may run beside this.
};

// The weights must have no outer scale.
struct OutlierGathering {
  Problem problem;
  const Outlier* outliers;
  OutlierValues* to;
};

struct StreamParams {
  Problem problem;
  StreamConfig config;
  StreamSchedule schedule;
  Prologue prologue;
  Prefetch prefetch;
  WeightedSum sum;
};

struct AmpereParams {
  Problem problem;
  AmpereConfig config;
  AmpereSchedule schedule;
  float4* split_k_partials;  // [split_k][tokens][rows of all n-tiles]
  Int8Scales scales;
};

struct HopperParams {
  Problem problem;
  HopperConfig config;
  HopperSchedule schedule;
  Int8Scales scales;
  bool stores_directly;  // See epilogue/direct_sm90.cuh.
  Prefetch prefetch;
  TensorMap x;
};

}  // namespace qc::kernels
