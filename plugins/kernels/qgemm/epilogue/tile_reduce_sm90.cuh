// The Hopper kernel's epilogue. Warpgroups, and the blocks of a cluster, may have split K. Their accumulators
// meet in shared memory in a fixed order, and the blocks take turns at the tokens.
#pragma once

#include <kernels/qgemm/epilogue/direct_sm90.cuh>
#include <kernels/qgemm/epilogue/quad_writer.cuh>
#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/cluster.cuh>

namespace qc::kernels {

template <class F, class Mma>
class HopperEpilogue {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
 public:
  QC_DEVICE HopperEpilogue(const HopperParams& params, const WorkTile& tile)
      : params_(params),
        config_(params.config),
        by_warpgroups_n_(params.schedule.by_warpgroups_n),
        tile_(tile),
        writer_(params.problem, tile.tokens, tile.first_n_tile * quads_per_n_tile + quad()) {}

  // By the busy warps. Leaves the scratch memory holding [warpgroup along K][token][row].
  QC_DEVICE void take(const Mma& mma, uint8_t* scratch) const {
    if constexpr (Mma::may_store_directly) {
      if (params_.stores_directly) return store_directly(params_.problem, tile_, mma);
    }
    const int stride = acc_stride(config_.n_tiles());
    float scales[2];
    for_own_token_scales(
        [&](int i, int token) { scales[i] = params_.scales.of_tokens[tile_.tokens.first + token]; });
    sync_threads<mainloop_done_barrier>(32 * Mma::busy_warps(config_, tile_.n_tiles));
    mma.store(reinterpret_cast<float*>(scratch) + mma.warpgroup_k * Mma::tokens * stride +
                  mma.first_tile * tile_rows,
              stride);
    for_own_token_scales(
        [&](int i, int token) { reinterpret_cast<float*>(scratch)[(token + 1) * stride - 1] = scales[i]; });
  }

  QC_DEVICE void store(uint8_t* scratch) {
    if (Mma::may_store_directly && params_.stores_directly) return;
    const int rank = blockIdx.x & (config_.split_k - 1);
    const TokenTurns turns{first_turn() * config_.split_k + rank,
                           8 / Mma::warp_tiles * config_.warpgroups_k * config_.split_k};
    const int stride = acc_stride(config_.n_tiles()) / 4;
    float4* own = reinterpret_cast<float4*>(scratch) + quad();
    const bool has_rows = quad() < tile_.n_tiles * quads_per_n_tile;
    if (config_.split_k > 1) {
      cluster_arrive();
      cluster_wait();
    } else {
      sync_threads<accumulators_staged_barrier>(32 * config_.consumer_warps());
    }
    if (has_rows && config_.split_k * config_.warpgroups_k > 1) gather_acc(own, turns);
    __syncwarp();
    // No block may leave while another reads its accumulators.
    if (config_.split_k > 1) cluster_arrive_relaxed();
    if (has_rows && scales_tokens()) {
      writer_.template write<4>(turns, [&](int token, int quads) {
        const float scale = reinterpret_cast<const float4*>(scratch)[(token + 1) * stride - 1].w;
        return own[token * stride + quads] * float4{scale, scale, scale, scale};
      });
    } else if (has_rows) {
      writer_.template write<4>(turns, [&](int token, int quads) { return own[token * stride + quads]; });
    }
    __syncwarp();
    if (config_.split_k > 1) cluster_wait();
  }

 private:
  // A format with a qgemm_int may pass its codes as f16. Their scales wait in the accumulators' padding.
  [[nodiscard]] QC_DEVICE bool scales_tokens() const {
    return requires { F::takes_token_scales; }
    &&!Mma::shape.is_int8 && params_.scales.of_tokens != nullptr;
  }

  // The first warpgroup is always busy.
  template <class Body>
  QC_DEVICE void for_own_token_scales(Body body) const {
    if (!scales_tokens() || threadIdx.x >= 128) return;
    QC_UNROLL
    for (int i = 0; i < ceil_div(Mma::tokens, 128); ++i) {
      if (128 * i + threadIdx.x < tile_.tokens.count) body(i, 128 * i + threadIdx.x);
    }
  }

  [[nodiscard]] QC_DEVICE int row_quads() const { return config_.n_tiles() * quads_per_n_tile; }
  [[nodiscard]] QC_DEVICE int first_turn() const {
    return by_warpgroups_n_.quotient(threadIdx.x / (2 * Mma::warp_tiles * quads_per_n_tile));
  }
  [[nodiscard]] QC_DEVICE int quad() const { return threadIdx.x - first_turn() * row_quads(); }

  // Adds up the parts of this thread's accumulators, and leaves each total in its own block's first part.
  // Several tokens go at once, because a read from another block takes hundreds of cycles.
  QC_DEVICE void gather_acc(float4* own, TokenTurns turns) const {
    constexpr int at_once = Mma::tokens * Mma::warp_tiles >= 128 ? 4 : 2;
    const int stride = acc_stride(config_.n_tiles()) / 4;
    QC_ROLLED
    for (int first = turns.first; first < tile_.tokens.count; first += at_once * turns.step) {
      float4 totals[at_once] = {};
      QC_ROLLED
      for (int part = 0; part < config_.split_k * config_.warpgroups_k; part += 2) {
        float4 parts[at_once][2] = {};
        QC_UNROLL
        for (int i = 0; i < 2 * at_once; ++i) {
          const int token = first + i / 2 * turns.step;
          const int group = (part + i % 2) >> (__ffs(config_.split_k) - 1);
          const float4* address = own + (group * Mma::tokens + token) * stride;
          if (token >= tile_.tokens.count) continue;
          parts[i / 2][i % 2] = config_.split_k == 1 ? *address
                                                     : load_from_block((part + i % 2) & (config_.split_k - 1),
                                                                       shared_address(address));
        }
        QC_UNROLL
        for (int i = 0; i < at_once; ++i) totals[i] = totals[i] + parts[i][0] + parts[i][1];
      }
      QC_UNROLL
      for (int i = 0; i < at_once; ++i) {
        if (first + i * turns.step < tile_.tokens.count) own[(first + i * turns.step) * stride] = totals[i];
      }
    }
  }

  const HopperParams& params_;
  const HopperConfig& config_;
  const Divisor& by_warpgroups_n_;
  const WorkTile& tile_;
  QuadWriter<HasPlanes<F>> writer_;
#endif
};

}  // namespace qc::kernels
