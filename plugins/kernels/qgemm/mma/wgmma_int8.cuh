// The Mma on Hopper for int8. A warpgroup multiplies 64 rows of W, decoded into its registers, by the tokens.
// The two of a large tile take turns at the tensor cores, or they would fall into step and leave them idle
// together:
//
//   warpgroup 0   | decode, multiply | shift            | decode, multiply |
//   warpgroup 1   | shift            | decode, multiply | shift            |
#pragma once

#include <kernels/qgemm/dequant/int8_dequantizer.cuh>
#include <kernels/qgemm/mma/outlier_product.cuh>
#include <kernels/qgemm/mma/token_scales.cuh>
#include <kernels/qgemm/mma/wgmma.cuh>

namespace qc::kernels {

template <class F, int Tokens>
struct WgmmaInt8 : WgmmaTile<Tokens, 1, true> {
  using Decoder = DecoderOf<F, F16>;
  using Tile = Int8Dequantizer<F, Decoder>;
  using L = Layout<F>;

  Tile tile;
  int32_t sums[Tokens / 2] = {};

  QC_DEVICE WgmmaInt8(int own_warpgroup_k, int own_first_tile, const uint8_t* decoders)
      : WgmmaInt8::WgmmaTile(own_warpgroup_k, own_first_tile),
        tile(decoder_memory<F>(decoders, threadIdx.x / 32)) {}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // The shifts lead from each k-tile to the very next, so warpgroups never share K.
  QC_DEVICE void accumulate(const HopperParams& params, const WorkTile& work,
                            HopperRings<WgmmaInt8::shape>& rings) {
    const Problem& problem = params.problem;
    const int n_tile = work.first_n_tile + this->first_tile / 2, top = this->first_tile % 2 * tile_rows;
    const Place corner = problem.corner(work.tokens.expert(), n_tile).moved(top, 0);
    const bool takes_turns = WgmmaInt8::is_large && this->busy_warpgroups_n(work.n_tiles) == 2;
    start_decoding<F, 1>(problem, &tile, corner, work.k);
    if (L::int8_scale_bytes == 0 || !problem.constant_weights) wait_for_previous_kernel();
    tile.take_scales(params.scales.of_n_tile<L>(problem, work.tokens, n_tile) + top);
    int k_block = work.k.begin, last_stage = -1;
    do {
      rings.weights.wait_full();
      QC_UNROLL
      for (int k_tile = 0; k_tile < L::k_tiles_per_k_block; ++k_tile) {
        load_k_tile<F>(tile, rings.weight_stage() + this->first_tile * L::tile_bytes, k_tile,
                       corner.moved(0, k_block * L::k_block_cols));
        rings.tokens.wait_full();
        if (last_stage >= 0) {
          shift(rings.token_scales(rings.tokens.stage()));
          rings.release_tokens(last_stage);
        }
        if (takes_turns) rings.turns.wait();
        multiply(swizzled_operand(rings.token_stage()));
        if (takes_turns) rings.turns.pass();
        last_stage = rings.tokens.stage();
        rings.tokens.advance();
      }
      rings.weights.release();
      rings.weights.advance();
    } while (++k_block < work.k.end);
    finish(rings.token_scales(last_stage));
    rings.release_tokens(last_stage);
    if (params.scales.row_outliers == nullptr || work.k.begin != 0) return;
    wait_for_previous_kernel();
    add_outlier_product<1, Tokens / 8>(params.scales.row_outliers + n_tile * n_tile_rows + top, 0,
                                       params.scales.token_outliers + work.tokens.first,
                                       [&](int /*strip*/, int eight) { return this->acc[0] + 4 * eight; });
  }

 private:
  QC_DEVICE void wait() {
    wgmma_wait<0>();
    pin_acc(sums);
  }

  QC_DEVICE void shift(const uint8_t* of_tokens) {
    // The small tile has no registers to load shifts ahead in.
    constexpr int early_tokens = WgmmaInt8::is_large ? 64 : 0;
    TokenWords<uint32_t> shifts[Tokens / 16];
    QC_UNROLL
    for (int first = 0; first < Tokens; first += 16) {
      if (first == early_tokens) wait();
      shifts[first / 16] = TokenWords<uint32_t>::load(of_tokens, first);
    }
    QC_UNROLL
    for (int e = 0; e < Tokens / 2; ++e) sums[e] = shifted(sums[e], shifts[e / 8].of_accumulator(e));
    pin_acc(sums);
  }

  // Only starts it. `x` describes its box.
  QC_DEVICE void multiply(uint64_t x) {
    uint32_t a[int8_steps][4];
    QC_UNROLL
    for (int step = 0; step < int8_steps; ++step) tile.decode(step, a[step]);
    wgmma_fence();
    QC_UNROLL
    for (int step = 0; step < int8_steps; ++step) wgmma(Int8{}, sums, a[step], x + step * 2, true);
    wgmma_commit();
  }

  QC_DEVICE void finish(const uint8_t* of_tokens) {
    const float of_row[2] = {tile.scale(0), tile.scale(1)};
    wait();
    QC_UNROLL
    for (int first = 0; first < Tokens; first += 16) {
      const auto scales = TokenWords<float>::load(of_tokens + 4 * Tokens, first);
      QC_UNROLL
      for (int e = first / 2; e < first / 2 + 8; ++e)
        this->acc[0][e] = static_cast<float>(sums[e]) * of_row[e % 4 / 2] * scales.of_accumulator(e);
    }
  }
#endif
};

}  // namespace qc::kernels
