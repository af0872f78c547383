// The epilogue that goes with scheduler/choices.cuh. Each warp weights its own accumulators, a lane for each
// row, and the first warp adds them in a fixed order.
#pragma once

#include <kernels/qgemm/epilogue/quads.cuh>
#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/cluster.cuh>

namespace qc::kernels {

template <class F>
class ChoicesEpilogue {
 public:
  // It reads all that it needs before the main loop.
  QC_DEVICE ChoicesEpilogue(const StreamParams& params, const WorkTile& tile) : params_(params), tile_(tile) {
#if __CUDA_ARCH__ >= 900
    if (params.config.split_k_bits > 0) {
      if (threadIdx.x == 0 && blockIdx.x == 1) received().arrive_expecting(n_tile_rows * sizeof(float));
      cluster_wait();  // for the other block to set up its barrier
    }
#endif
    const Problem& problem = params.problem;
    const Matrix& matrix = problem.matrices[0];
    const int warp_k = params.schedule.by_warps_n.quotient(warp_index());
    const int warp_n = warp_index() - warp_k * params.config.warps_n;
    if (warp_n >= tile.n_tiles || row() >= matrix.w.info.rows) return;
    const TokenTile choice = problem.token_tile(tile.tokens.first + warp_n);
    if (choice.count == 0) return;
    counts_ = true;
    factor_ = params.sum.factor(choice);
    if (warp_k == 0) bias_ = problem.biased(matrix, choice.expert(), row(), 0);
    if constexpr (HasPlanes<F>) scale_ = Place{&matrix.w.info, choice.expert(), row(), 0}.outer_scale();
  }

  template <class Mma>
  QC_DEVICE void take(const Mma& mma, uint8_t* scratch) const {
    float* own = reinterpret_cast<float*>(scratch) + warp_index() * n_tile_rows;
    mma.store(own, 0, 1);
    __syncwarp();
    own[lane_index()] = counts_ ? fmaf(own[lane_index()], scale_, bias_) * factor_ : 0;
  }

  QC_DEVICE void store(const uint8_t* scratch) const {
    const int warps = params_.config.consumer_warps();
    sync_threads<accumulators_staged_barrier>(32 * warps);
    if (threadIdx.x >= quads_per_n_tile) return;
    const WeightedSum& sum = params_.sum;
    const int token = params_.problem.by_choices.quotient(tile_.tokens.first);
    const int done = tile_.tokens.first - token * sum.choices;
    float4* earlier =
        reinterpret_cast<float4*>(dynamic_shared_symbol() + StreamConfig::lane_sums_offset) + threadIdx.x;
    float4 total = add_parts(reinterpret_cast<const float4*>(scratch) + threadIdx.x, warps, quads_per_n_tile);
#if __CUDA_ARCH__ >= 900
    if (params_.config.split_k_bits > 0) {
      if (blockIdx.x == 0) return send_to_block(1, shared_address(earlier), total, received());
      received().wait(0);
    }
#endif
    if (done > 0) total = *earlier + total;
    *earlier = total;
    if (done + tile_.n_tiles < sum.choices) return;
    const int first = tile_.first_n_tile * n_tile_rows + 4 * static_cast<int>(threadIdx.x);
    store_singly(sum.y.data, sum.y_dtype, token * sum.y.stride + first,
                 smaller(4, static_cast<int>(params_.problem.matrices[0].w.info.rows) - first), total);
  }

 private:
  QC_DEVICE static Barrier received() {
    return {shared_address(dynamic_shared_symbol()) + StreamConfig::reduce_barrier_offset};
  }
  [[nodiscard]] QC_DEVICE int row() const { return tile_.first_n_tile * n_tile_rows + lane_index(); }

  const StreamParams& params_;
  const WorkTile& tile_;
  bool counts_ = false;
  float factor_ = 0, bias_ = 0, scale_ = 1;
};

}  // namespace qc::kernels
