// Prepared weights in the multistage main loop, within 99 KiB of shared memory. A stage is one k-tile: x, and
// then the codes and side bytes of eight tiles of W. Each of four warps multiplies its own n-tile by all the
// block's tokens, so nothing is dequantized twice.
#pragma once

#include <kernels/qgemm/mainloop/multistage.cuh>
#include <kernels/qgemm/mma/mma_sync_int8.cuh>
#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/swizzle.hpp>

namespace qc::kernels {

template <class F, int Tokens, bool IsInt8 = false>
class PackedStages {
  using L = Layout<F>;
  static constexpr AmpereConfig shape{Tokens, 0, 0, 0, IsInt8};

 public:
  using Params = AmpereParams;
  static constexpr bool lets_next_kernel_start = false;
  static constexpr bool warms_up = true;
  static constexpr int threads = AmpereConfig::threads;
  static constexpr int min_blocks = AmpereConfig::blocks_per_multiprocessor(Tokens);
  static constexpr int bytes = shape.stage_bytes(L::geometry());

  // A warp with no n-tile repeats the last one.
  QC_DEVICE PackedStages(const Params& params, const WorkTile& tile)
      : params_(params),
        tile_(tile),
        n_tile_(tile.first_n_tile + smaller(warp_, tile.n_tiles - 1)),
        weights_(params.problem.n_tile_data<L>(tile.tokens.expert(), n_tile_)),
        corner_(params.problem.corner(tile.tokens.expert(), n_tile_)) {}

  [[nodiscard]] QC_DEVICE int count() const { return params_.config.stages; }
  [[nodiscard]] QC_DEVICE Steps steps() const { return {tile_.k.begin, tile_.k.end}; }

  QC_DEVICE void fill(int k_tile, uint8_t* stage) const {
    copy_weights(k_tile, shared_address(stage));
    copy_tokens(k_tile, shared_address(stage));
    if constexpr (IsInt8) {
      copy_token_scales<Tokens, threads>(shared_address(stage) + scales_offset, params_.scales,
                                         params_.problem, tile_.tokens, k_tile, k_tile + 1 == tile_.k.end,
                                         threadIdx.x);
    }
  }

  QC_DEVICE void wait() const {
    if (count() == 2) wait_for_copies<0>();
    wait_for_copies<1>();
  }

  template <class Mma>
  QC_DEVICE Mma make(const uint8_t* shared) const {
    return {shared + count() * bytes, warp_};
  }

  template <class Mma>
  QC_DEVICE void warm_up(Mma& mma, uint8_t* shared) const {
    Mma::Decoder::fill(shared + count() * bytes, threadIdx.x, threads);
    start_decoding<F>(
        params_.problem, mma.tiles, corner_,
        {tile_.k.begin / L::k_tiles_per_k_block, ceil_div(tile_.k.end, L::k_tiles_per_k_block)});
    if constexpr (IsInt8) {
      const float* scales = params_.scales.of_n_tile<L>(params_.problem, tile_.tokens, n_tile_);
      QC_UNROLL
      for (int i = 0; i < 2; ++i) mma.tiles[i].take_scales(scales + i * tile_rows);
    }
  }

  template <class Mma>
  QC_DEVICE void multiply(Mma& mma, uint32_t k_tile, const uint8_t* stage) const {
    QC_UNROLL
    for (int i = 0; i < 2; ++i) {
      const uint8_t* codes = stage + x_bytes + (2 * warp_ + i) * tile_bytes;
      const Place place = corner_.moved(i * tile_rows, k_tile / L::k_tiles_per_k_block * L::k_block_cols);
      mma.tiles[i].load(codes,
                        {codes + L::k_tile_bytes, place, static_cast<int>(k_tile % L::k_tiles_per_k_block)});
    }
    const auto x_address = [&](int token_tile, int step) {
      return shared_address(stage) +
             swizzled_offset<row_bytes>(lane_index() % 8, 2 * step + lane_index() / 8) +
             token_tile * 8 * row_bytes;
    };
    if constexpr (IsInt8) {
      mma.multiply(x_address, stage + scales_offset);
      if (k_tile + 1 != tile_.k.end) return;
      mma.finish(stage + scales_offset);
      const Int8Scales& scales = params_.scales;
      if (scales.row_outliers != nullptr && tile_.k.begin == 0)
        mma.add_outliers(scales.row_outliers + n_tile_ * n_tile_rows,
                         scales.token_outliers + tile_.tokens.first);
    } else {
      mma.multiply(x_address);
    }
  }

 private:
  using Element = std::conditional_t<IsInt8, int8_t, uint16_t>;
  static constexpr int row_bytes = shape.x_row_bytes();
  static constexpr int x_bytes = shape.x_bytes();
  static constexpr int scales_offset = Tokens * row_bytes;
  static constexpr int tile_bytes = (bytes - x_bytes) / (2 * AmpereConfig::n_tiles);

  QC_DEVICE void copy_weights(uint32_t k_tile, uint32_t stage) const {
    const int own = lane_index() * 16;
    const uint8_t* from = weights_ + uint64_t{k_tile / L::k_tiles_per_k_block} * L::k_block_bytes + own;
    const uint32_t to = stage + x_bytes + 2 * warp_ * tile_bytes + own;
    QC_UNROLL
    for (int at = 0; at < tile_bytes; at += 512) {
      if (at + own >= tile_bytes) break;
      const int k_tiles_before =
          at + own < L::k_tile_bytes ? k_tile % L::k_tiles_per_k_block : L::k_tiles_per_k_block - 1;
      QC_UNROLL
      for (int i = 0; i < 2; ++i)
        copy_async(to + i * tile_bytes + at,
                   from + i * L::tile_bytes + at + k_tiles_before * L::k_tile_bytes);
    }
  }

  // Columns past K become zeros. Rows past the last token keep stale bytes; their accumulators are dropped.
  QC_DEVICE void copy_tokens(int k_tile, uint32_t stage) const {
    constexpr int chunks = row_bytes / 16;
    constexpr int rows_at_once = threads / chunks;
    const int token = threadIdx.x / chunks;
    const int column = k_tile * k_tile_cols + threadIdx.x % chunks * (k_tile_cols / chunks);
    const bool valid = column < params_.problem.cols;
    const Element* from = static_cast<const Element*>(params_.problem.x.data) +
                          (tile_.tokens.first + token) * params_.problem.x.stride + (valid ? column : 0);
    const uint32_t to = stage + swizzled_offset<row_bytes>(token, threadIdx.x % chunks);
    QC_UNROLL
    for (int row = 0; row < Tokens; row += rows_at_once, from += rows_at_once * params_.problem.x.stride) {
      if (row < tile_.tokens.count - token) copy_async(to + row * row_bytes, from, valid);
    }
  }

  const Params& params_;
  const WorkTile& tile_;
  const int warp_ = warp_index();
  const int n_tile_;
  const uint8_t* const weights_;
  const Place corner_;
};

}  // namespace qc::kernels
