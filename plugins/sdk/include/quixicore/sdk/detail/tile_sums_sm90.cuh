// The way of the Hopper kernel's sums from registers, through shared memory, to y. See tile_gemm_sm90.cuh.
#pragma once

#include <quixicore/sdk/detail/epilogue.cuh>
#include <quixicore/sdk/detail/tile_producers_sm90.cuh>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace qc::sdk::detail {

template <class L, int Tokens, int WarpTiles>
struct HopperSums : HopperBlock<L, Tokens, WarpTiles> {
  using Base = HopperBlock<L, Tokens, WarpTiles>;
  using Base::Base, Base::is_large, Base::config, Base::shared, Base::tokens, Base::tile, Base::panels,
      Base::busy_warps, Base::release_tokens;
  using Sums = float[WarpTiles][Tokens / 2];

  QC_DEVICE void borrow_stages() {
    QC_ROLLED
    for (int left = this->is_last_tile() ? 0 : this->empty_stages(); left > 0; --left) {
      tokens.wait_full();
      if (left > config.sums_stages) release_tokens(tokens.stage());
      tokens.advance();
    }
  }

  QC_DEVICE void return_stages() const {
    fence_async_proxy();
    // Tells ptxas that the warp has converged, which keeps the main loop's addresses in uniform registers.
    sync_threads<2>(32 * config.consumer_warps());
    QC_ROLLED
    for (int left = config.sums_stages; left > 0; --left) release_tokens(config.token_stages - left);
  }

  QC_DEVICE uint8_t* sums_memory() const { return shared + (is_large ? config.sums_offset : 0); }

  // Leaves shared memory holding [unit group][token][row].
  QC_DEVICE void share_sums(int unit_group, int first_tile, const Sums& sums) const {
    const int lane = lane_index();
    const int stride = sums_stride(config.panels());
    float* own = reinterpret_cast<float*>(sums_memory()) + (unit_group * Tokens + lane % 4 * 2) * stride +
                 first_tile * tile_rows + lane / 4;
    sync_threads<1>(32 * busy_warps());
    QC_UNROLL
    for (int e = 0; e < Tokens / 2; ++e) {
      QC_UNROLL
      for (int i = 0; i < WarpTiles; ++i)
        own[(e / 4 * 8 + e % 2) * stride + i * tile_rows + e % 4 / 2 * 8] = sums[i][e];
    }
  }

  // Adds up the parts of this thread's sums, and leaves each total in its own block's first part. Several
  // tokens go at once, because a read from another block takes hundreds of cycles.
  QC_DEVICE void gather_sums(float4* own, TokenTurns turns) const {
    constexpr int at_once = Tokens * WarpTiles >= 128 ? 4 : 2;
    const int stride = sums_stride(config.panels()) / 4;
    QC_ROLLED
    for (int first = turns.first; first < tile.count; first += at_once * turns.step) {
      float4 totals[at_once] = {};
      QC_ROLLED
      for (int part = 0; part < config.splits * config.unit_groups; part += 2) {
        float4 parts[at_once][2] = {};
        QC_UNROLL
        for (int i = 0; i < 2 * at_once; ++i) {
          const int token = first + i / 2 * turns.step;
          const int group = (part + i % 2) >> (__ffs(config.splits) - 1);
          const float4* address = own + (group * Tokens + token) * stride;
          if (token >= tile.count) continue;
          parts[i / 2][i % 2] = config.splits == 1 ? *address
                                                   : load_from_block((part + i % 2) & (config.splits - 1),
                                                                     shared_address(address));
        }
        QC_UNROLL
        for (int i = 0; i < at_once; ++i) totals[i] = totals[i] + parts[i][0] + parts[i][1];
      }
      QC_UNROLL
      for (int i = 0; i < at_once; ++i) {
        if (first + i * turns.step < tile.count) own[(first + i * turns.step) * stride] = totals[i];
      }
    }
  }

  // The blocks of a cluster take turns at the tokens.
  QC_DEVICE void store_sums(QuadWriter& writer, int quad, TokenTurns turns) const {
    const int stride = sums_stride(config.panels()) / 4;
    float4* own = reinterpret_cast<float4*>(sums_memory()) + quad;
    const bool has_rows = quad < panels * quads_per_panel;
    if (config.splits > 1) {
      cluster_arrive();
      cluster_wait();
    } else {
      sync_threads<2>(32 * config.consumer_warps());
    }
    if (has_rows && config.splits * config.unit_groups > 1) gather_sums(own, turns);
    __syncwarp();
    // No block may leave while another reads its sums.
    if (config.splits > 1) cluster_arrive_relaxed();
    if (has_rows) writer.write<4>(turns, [&](int token, int quads) { return own[token * stride + quads]; });
    __syncwarp();
    if (config.splits > 1) cluster_wait();
  }
};

}  // namespace qc::sdk::detail
#endif
