// The streaming kernel's epilogue. Partial accumulators meet in a fixed order: first those of the warps along
// K, and then those of a cluster's blocks. Such a cluster makes a single pass, and its blocks take turns at
// the tokens.
#pragma once

#include <kernels/qgemm/epilogue/quad_writer.cuh>
#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/cluster.cuh>

namespace qc::kernels {

template <class F>
class StreamEpilogue {
 public:
  QC_DEVICE StreamEpilogue(const StreamParams& params, const WorkTile& tile)
      : config_(params.config),
        by_warps_n_(params.schedule.by_warps_n),
        tile_(tile),
        writer_(params.problem, tile.tokens, tile.first_n_tile * quads_per_n_tile + quad()) {
#if __CUDA_ARCH__ >= 900
    if (config_.split_k_bits == 0) return;
    const int own_tokens = (tile.tokens.count - blockIdx.x + config_.split_k() - 1) >> config_.split_k_bits;
    if (threadIdx.x == 0)
      all_received().arrive_expecting(own_tokens * tile.n_tiles * config_.split_k() * n_tile_rows * 4);
    cluster_wait();  // for the other blocks to set up their barriers
#endif
  }

  // Leaves the scratch memory holding [warp along K][token][row].
  template <class Mma>
  QC_DEVICE void take(const Mma& mma, uint8_t* scratch) const {
    const int stride = acc_stride(config_.warps_n);
    const int warp = warp_index();
    const int warp_k = by_warps_n_.quotient(warp);
    mma.store(reinterpret_cast<float*>(scratch) + warp_k * config_.tokens * stride +
                  (warp - warp_k * config_.warps_n) * n_tile_rows,
              stride, tile_.tokens.count);
  }

  QC_DEVICE void store(const uint8_t* scratch) {
    sync_threads<accumulators_staged_barrier>(32 * config_.consumer_warps());
    if (quad() >= tile_.n_tiles * quads_per_n_tile) return;
    TokenTurns turns{first_token(), 4 * config_.warps_k};
    const float4* parts = reinterpret_cast<const float4*>(scratch) + quad();
    int token_stride = acc_stride(config_.warps_n) / 4;
    int part_stride = config_.tokens * token_stride;
    int part_count = config_.warps_k;

#if __CUDA_ARCH__ >= 900
    if (config_.split_k_bits > 0) {
      QC_ROLLED
      for (int token = turns.first; token < tile_.tokens.count; token += turns.step) {
        const float4* slot = reduce_buffer() + blockIdx.x * config_.reduce_buffer_quads +
                             (token >> config_.split_k_bits) * row_quads() + quad();
        send_to_block(token & (config_.split_k() - 1), shared_address(slot),
                      add_parts(parts + token * token_stride, part_count, part_stride), all_received());
      }
      all_received().wait(0);
      parts = reduce_buffer() + quad();
      token_stride = row_quads();
      part_stride = config_.reduce_buffer_quads;
      part_count = config_.split_k();
      turns = {(turns.first << config_.split_k_bits) + static_cast<int>(blockIdx.x),
               turns.step << config_.split_k_bits};
    }
#endif
    writer_.write(turns, [&](int token, int quads) {
      return add_parts(parts + (token >> config_.split_k_bits) * token_stride + quads, part_count,
                       part_stride);
    });
  }

 private:
  // Where the blocks of a cluster send the accumulators of this block's tokens.
  QC_DEVICE static float4* reduce_buffer() {
    return reinterpret_cast<float4*>(dynamic_shared_symbol() + StreamConfig::barrier_bytes);
  }
  QC_DEVICE static Barrier all_received() {
    return {shared_address(dynamic_shared_symbol()) + StreamConfig::reduce_barrier_offset};
  }

  [[nodiscard]] QC_DEVICE int row_quads() const { return config_.warps_n * quads_per_n_tile; }
  [[nodiscard]] QC_DEVICE int first_token() const {
    return by_warps_n_.quotient(threadIdx.x / quads_per_n_tile);
  }
  [[nodiscard]] QC_DEVICE int quad() const { return threadIdx.x - first_token() * row_quads(); }

  const StreamConfig& config_;
  const Divisor& by_warps_n_;
  const WorkTile& tile_;
  QuadWriter<HasPlanes<F>> writer_;
};

}  // namespace qc::kernels
