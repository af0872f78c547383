// The multistage kernel's epilogue. Blocks that split K leave their accumulators in the workspace, and a
// second kernel adds and finishes them.
#pragma once

#include <kernels/qgemm/epilogue/quad_writer.cuh>
#include <kernels/qgemm/params.hpp>

namespace qc::kernels {

template <class F, int Tokens>
class SplitKEpilogue {
  static constexpr int stride = acc_stride(AmpereConfig::n_tiles);

 public:
  QC_DEVICE SplitKEpilogue(const AmpereParams& params, const WorkTile& tile) : params_(params), tile_(tile) {}

  template <class Mma>
  QC_DEVICE void take(const Mma& mma, uint8_t* scratch) const {
    mma.store(reinterpret_cast<float*>(scratch) + warp_index() * n_tile_rows, stride, Tokens);
  }

  // A warp covers the block's rows.
  QC_DEVICE void store(const uint8_t* scratch) const {
    const Problem& problem = params_.problem;
    const TokenTurns turns{warp_index(), AmpereConfig::n_tiles};
    __syncthreads();
    if (lane_index() >= tile_.n_tiles * quads_per_n_tile) return;
    const int quad = tile_.first_n_tile * quads_per_n_tile + lane_index();
    const auto load = [&](int token, int quads) {
      return reinterpret_cast<const float4*>(scratch)[token * (stride / 4) + lane_index() + quads];
    };
    if (params_.config.split_k == 1)
      return QuadWriter<HasPlanes<F>>(problem, tile_.tokens, quad).template write<4>(turns, load);
    const int64_t all_quads = problem.n_tiles * quads_per_n_tile;
    float4* own = params_.split_k_partials +
                  (int64_t{blockIdx.y} * problem.tokens + tile_.tokens.first) * all_quads + quad;
#pragma unroll 4
    for (int token = turns.first; token < tile_.tokens.count; token += turns.step)
      own[token * all_quads] = load(token, 0);
  }

 private:
  const AmpereParams& params_;
  const WorkTile& tile_;
};

}  // namespace qc::kernels
