// y = x * transpose(W) for up to 16 tokens at a time, bound by reading W.
//
//   W: global -> ring -decode-> registers -+
//   x: global -> ring -ldmatrix------------+-> mma.sync -> f32 sums -> ring -> y
//
// A block walks through its share of the panels in passes. In each stage of a pass, every consumer warp
// multiplies one slab of one panel. Sums meet in a fixed order: first the warps', then those of a
// cluster's blocks. A block that takes half an SM lets the next launch start beside it and fill its own
// ring with weights, so memory does not go idle between launches.
#pragma once

#include <type_traits>

#include <quixicore/sdk/cuda/cluster.cuh>
#include <quixicore/sdk/detail/epilogue.cuh>
#include <quixicore/sdk/detail/stream_producers.cuh>
#include <quixicore/sdk/detail/stream_products.cuh>

namespace qc::sdk::detail {

template <class F, class T, int Tokens, int Budget>
struct StreamWorker : StreamBlock {
  using L = Layout<F>;
  using Decoder = DecoderOf<F, T, Budget, Tokens == 1 ? Freedom::any_gain : Freedom::any_order>;
  using Product = std::conditional_t<Tokens == 1 && !DecodesWholeBlocks<F>, OneTokenProduct<F, T, Decoder>,
                                     FewTokensProduct<F, T, larger(Tokens, 8), Decoder>>;
  using StreamBlock::StreamBlock;

  // Where the blocks of a cluster send the sums of this block's tokens.
  QC_DEVICE float4* inbox() const { return reinterpret_cast<float4*>(shared + StreamConfig::barrier_bytes); }
  QC_DEVICE Barrier inbox_full() const { return {shared_address(inbox()) - 8}; }

  QC_DEVICE float4* zeros() const { return inbox() - 2; }

  QC_DEVICE void consume(int warp) {
    const int panel = warp % config.panel_warps;
    const int slab = warp / config.panel_warps;
    const int quad = threadIdx.x % (config.panel_warps * quads_per_panel);
    const TokenTurns turns{static_cast<int>(threadIdx.x) / (config.panel_warps * quads_per_panel),
                           4 * config.slab_warps};
    uint8_t* decoders = shared + config.decoders_offset;
    fill_decoder_table<F, Decoder>(decoders, 32 * config.consumer_warps());
    while (next_pass()) {
      open_inbox();
      QuadWriter writer(problem, tile, first_panel * quads_per_panel + quad);
      Product product(
          {config.x_offset + slab * slab_length * 2, config.x_stride, tile.count, shared_address(zeros())},
          decoders, warp);
      multiply(panel, slab, product);

      ring.wait_full();
      const int stride = sums_stride(config.panel_warps);
      product.store(reinterpret_cast<float*>(stage()) + slab * config.tokens * stride + panel * panel_rows,
                    stride, tile.count);
      sync_threads<1>(32 * config.consumer_warps());
      if (quad < panels * quads_per_panel) store_sums(writer, quad, turns);
      if (is_last_pass()) return;
      fence_async_proxy();
      // Tells ptxas that the warp has converged, which saves 15 registers in the main loop.
      sync_threads<1>(32 * config.consumer_warps());
      ring.release();
      ring.advance();
    }
  }

 private:
  QC_DEVICE void multiply(int panel, int slab, Product& product) {
    const int stage_units = config.slab_warps / L::slabs_per_unit;
    const int weights_offset = panel * config.panel_bytes + slab / L::slabs_per_unit * L::unit_bytes;
    const Place corner = problem.corner(tile.expert(), first_panel + panel);
    start_decoding<F>(problem, product.tiles, corner, units);
    wait_for_previous_kernel();
    with_constant_slab<F>(slab, [&](int in_unit) {
      QC_ROLLED
      for (int first = units.begin; first < units.end; first += stage_units) {
        ring.wait_full();
        const int unit = first + slab / L::slabs_per_unit;
        if (panel < panels && unit < units.end)
          product.add_slab(stage(), weights_offset, in_unit, corner.moved(0, unit * L::unit_length));
        ring.release();
        ring.advance();
      }
    });
  }

  // Before anything is sent, all blocks of the cluster must have set up their barriers. A cluster makes a
  // single pass, and its blocks take turns at the tokens.
  QC_DEVICE void open_inbox() const {
#if __CUDA_ARCH__ >= 900
    if (config.split_bits == 0) return;
    const int own_tokens = (tile.count - blockIdx.x + config.splits() - 1) >> config.split_bits;
    if (threadIdx.x == 0)
      inbox_full().arrive_expecting(own_tokens * panels * config.splits() * panel_rows * 4);
    cluster_wait();
#endif
  }

  // The stage holds [slab warp][token][row].
  QC_DEVICE void store_sums(QuadWriter& writer, int quad, TokenTurns turns) const {
    const float4* parts = reinterpret_cast<const float4*>(stage()) + quad;
    int token_stride = sums_stride(config.panel_warps) / 4;
    int part_stride = config.tokens * token_stride;
    int part_count = config.slab_warps;

#if __CUDA_ARCH__ >= 900
    if (config.split_bits > 0) {
      const int row_quads = config.panel_warps * quads_per_panel;
      QC_ROLLED
      for (int token = turns.first; token < tile.count; token += turns.step) {
        const float4* slot =
            inbox() + blockIdx.x * config.inbox_quads + (token >> config.split_bits) * row_quads + quad;
        send_to_block(token & (config.splits() - 1), shared_address(slot),
                      add_parts(parts + token * token_stride, part_count, part_stride), inbox_full());
      }
      inbox_full().wait(0);
      parts = inbox() + quad;
      token_stride = row_quads;
      part_stride = config.inbox_quads;
      part_count = config.splits();
      turns = {(turns.first << config.split_bits) + static_cast<int>(blockIdx.x),
               turns.step << config.split_bits};
    }
#endif
    writer.write(turns, [&](int token, int quads) {
      return add_parts(parts + (token >> config.split_bits) * token_stride + quads, part_count, part_stride);
    });
  }
};

// The grid is (splits, teams). Tokens is 1, 8 or 16.
template <class F, class T, int Tokens, int Budget = table_budget>
__global__ void __launch_bounds__(32 * StreamConfig::max_warps, 1)
    stream_gemm(const __grid_constant__ Problem problem, const __grid_constant__ StreamConfig config) {
  let_next_kernel_start();
  StreamWorker<F, T, Tokens, Budget> worker(problem, config, dynamic_shared());
  const int warp = warp_index();
  const int consumers = config.consumer_warps();
  if (warp == 0) {
    if (threadIdx.x == 0) {
      worker.inbox_full().init(1);
      *worker.zeros() = {};
    }
    worker.ring.init((config.bulk_copies ? 1 : 32) + 32 * config.token_warps, consumers);
  }
  __syncthreads();
#if __CUDA_ARCH__ >= 900
  if (config.split_bits > 0) cluster_arrive();
  // Under racecheck the consumers' wait ends only once the producers wait too, or leave.
  if (is_built_for_racecheck && config.split_bits > 0 && warp >= consumers) cluster_wait();
#endif
  if (problem.block_expert != nullptr) {
    wait_for_previous_kernel();
    worker.share_out_used_tiles();
  }
  if (warp < consumers) {
    worker.consume(warp);
  } else if (warp == consumers) {
    worker.template produce_weights<Layout<F>>();
  } else {
    worker.template produce_tokens<Layout<F>>(warp - consumers - 1);
  }
  // A block with no work stays too. If it left, the next launch would put two blocks on its SM.
  wait_for_previous_kernel();
  wait_for_all_copies();
}

}  // namespace qc::sdk::detail
