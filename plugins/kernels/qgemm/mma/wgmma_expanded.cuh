// The Mma on Hopper for expanded weights. Here the tokens are operand A, so that a lane has few shifts to
// load. Each warpgroup multiplies half the tokens, in strips of 64, by all the rows.
#pragma once

#include <kernels/qgemm/layout/expanded.hpp>
#include <kernels/qgemm/mma/outlier_product.cuh>
#include <kernels/qgemm/mma/token_scales.cuh>
#include <kernels/qgemm/mma/wgmma.cuh>
#include <quixicore/sdk/cuda/cache_hints.cuh>
#include <quixicore/sdk/cuda/int8_mma.cuh>

namespace qc::kernels {

struct WgmmaExpanded {
  using Decoder = DecoderDefaults;
  static constexpr int tokens = 256;
  static constexpr int strips = 2;
  static constexpr int rows = 128;
  static constexpr int warp_tiles = 1;
  static constexpr HopperShape shape = hopper_shape(tokens, warp_tiles, true);
  static constexpr bool is_large = true;
  static constexpr bool may_store_directly = true;
  static constexpr int warpgroup_k = 0;
  static constexpr int first_tile = 0;

  QC_DEVICE static int busy_warpgroups_n(int /*n_tiles*/) { return 2; }
  QC_DEVICE static int busy_warps(const HopperConfig& /*config*/, int /*n_tiles*/) { return 8; }

  // Accumulator e of a strip has the token own_token(strip, e / 2 % 2) and the row e / 4 * 8 + lane % 4 * 2 +
  // e % 2.
  int32_t sums[strips][rows / 2] = {};
  float acc[strips][rows / 2];

  QC_DEVICE WgmmaExpanded(int /*warpgroup_k*/, int /*first_tile*/, const uint8_t* /*decoders*/) {}

  QC_DEVICE static int own_token(int strip, int lower) {
    return (threadIdx.x / 128 * strips + strip) * 64 + threadIdx.x / 32 % 4 * 16 +
           pair_row(lane_index(), lower);
  }

  // Writes to[token * stride + row].
  QC_DEVICE void store(float* to, int stride) const {
    QC_UNROLL
    for (int i = 0; i < strips * rows / 2; i += 2) {
      const int strip = i / (rows / 2), e = i % (rows / 2);
      reinterpret_cast<float2*>(to + own_token(strip, e / 2 % 2) * stride + e / 4 * 8)[lane_index() % 4] = {
          acc[strip][e], acc[strip][e + 1]};
    }
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  QC_DEVICE void accumulate(const HopperParams& params, const WorkTile& work, HopperRings<shape>& rings) {
    float2 of_rows[rows / 8];
    wait_for_previous_kernel();
    QC_UNROLL
    for (int n_tile = 0; n_tile < rows / n_tile_rows; ++n_tile) {
      const auto* const pairs = reinterpret_cast<const float2*>(
          params.scales.of_n_tile<Layout<Expanded>>(params.problem, {}, work.first_n_tile + n_tile));
      QC_UNROLL
      for (int i = 0; i < 4; ++i) of_rows[4 * n_tile + i] = pairs[4 * i + lane_index() % 4];
    }
    // So many weights have been written since that they may have left L2.
    if (params.scales.row_outliers != nullptr && threadIdx.x < rows)
      prefetch_line(params.scales.row_outliers + work.first_n_tile * n_tile_rows + threadIdx.x);
    const uint32_t own_tokens = warp_index() / 4 * strips * 64 * k_tile_cols;
    int k_tile = work.k.begin, last_tokens = -1, last_weights = 0;
    const auto release = [&] {
      rings.release_tokens(last_tokens);
      rings.weights.release(last_weights);
    };
    QC_ROLLED
    do {
      rings.tokens.wait_full();
      if (last_tokens >= 0) shift(rings.token_scales(rings.tokens.stage()), release);
      rings.weights.wait_full();
      multiply(swizzled_operand(rings.token_stage() + own_tokens),
               swizzled_operand(shared_address(rings.weight_stage())));
      last_tokens = rings.tokens.stage();
      last_weights = rings.weights.stage();
      rings.tokens.advance();
      rings.weights.advance();
    } while (++k_tile < work.k.end);
    finish(rings.token_scales(last_tokens) + 4 * tokens, of_rows);
    release();
    if (params.scales.row_outliers == nullptr || work.k.begin != 0) return;
    add_outlier_product<strips, rows / 8>(
        params.scales.token_outliers + work.tokens.first + own_token(0, 0) - lane_index() / 4, 64,
        params.scales.row_outliers + work.first_n_tile * n_tile_rows,
        [&](int strip, int eight) { return acc[strip] + 4 * eight; });
  }

 private:
  template <class Word>
  QC_DEVICE static void load_words(const uint8_t* all, Word (&own)[strips][2]) {
    QC_UNROLL
    for (int i = 0; i < 2 * strips; ++i)
      own[i / 2][i % 2] =
          reinterpret_cast<const Word*>(all)[TokenWords<Word>::position(own_token(i / 2, i % 2))];
  }

  QC_DEVICE void pin() {
    QC_UNROLL
    for (auto& strip : sums) pin_acc(strip);
  }

  // Calls `release` as soon as the k-tile before is done.
  template <class Release>
  QC_DEVICE void shift(const uint8_t* of_tokens, Release release) {
    uint32_t shifts[strips][2];
    load_words(of_tokens, shifts);
    wgmma_wait<0>();
    release();
    pin();
    QC_UNROLL
    for (int strip = 0; strip < strips; ++strip) {
      QC_UNROLL
      for (int e = 0; e < rows / 2; ++e) sums[strip][e] = shifted(sums[strip][e], shifts[strip][e / 2 % 2]);
    }
  }

  QC_DEVICE void multiply(uint64_t x, uint64_t w) {
    pin();
    wgmma_fence();
    QC_UNROLL
    for (int step = 0; step < k_tile_cols / 32; ++step) {
      QC_UNROLL
      for (int strip = 0; strip < strips; ++strip)
        wgmma_int8(sums[strip], x + strip * 64 * k_tile_cols / 16 + 2 * step, w + 2 * step, true);
    }
    wgmma_commit();
  }

  QC_DEVICE void finish(const uint8_t* of_tokens, const float2 (&of_rows)[rows / 8]) {
    float scales[strips][2];
    load_words(of_tokens, scales);
    wgmma_wait<0>();
    pin();
    QC_UNROLL
    for (int strip = 0; strip < strips; ++strip) {
      QC_UNROLL
      for (int e = 0; e < rows / 2; ++e) {
        const float of_row = e % 2 == 0 ? of_rows[e / 4].x : of_rows[e / 4].y;
        acc[strip][e] = static_cast<float>(sums[strip][e]) * of_row * scales[strip][e / 2 % 2];
      }
    }
  }
#endif
};

}  // namespace qc::kernels
