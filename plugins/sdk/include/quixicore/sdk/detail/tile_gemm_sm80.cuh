// y = x * transpose(W) on Ampere and later, for any number of tokens, within 99 KiB of shared memory.
//
//   W: global -cp.async-> stage -decode-> registers -+
//   x: global -cp.async-> stage -ldmatrix------------+-> mma.sync -> f32 sums -> shared -> y
//
// A stage is one slab. Each of eight warps multiplies a panel by 32 or 64 tokens, and all of them copy.
// Blocks that share K leave their sums in the workspace, and a second kernel adds them in order.
#pragma once

#include <quixicore/sdk/detail/configs.hpp>
#include <quixicore/sdk/detail/epilogue.cuh>
#include <quixicore/sdk/detail/warp_product.cuh>

namespace qc::sdk::detail {

template <class F, class T, int TokenTiles>
struct AmpereBlock {
  using L = Layout<F>;
  static constexpr int threads = 32 * AmpereConfig::warps;
  static constexpr int side_bytes = L::tile_bytes - L::side_offset;
  static constexpr int tile_bytes = L::slab_bytes + side_bytes;
  static constexpr int row_bytes = 2 * slab_length;

  const Problem& problem;
  const AmpereConfig& config;
  uint8_t* shared;
  TokenTile tile;
  Share panels;
  Share slabs;
  int panel;        // this warp's, within the block
  int token_group;  // likewise

  // Rows of x are 16 chunks of 16 bytes, shuffled so that ldmatrix meets no bank conflict.
  QC_DEVICE static int x_offset(int token, int chunk) { return token * row_bytes + (chunk ^ token % 8) * 16; }

  QC_DEVICE void copy_weights(int slab, uint32_t stage, const uint8_t* own_panel) const {
    if (panels.begin + panel >= panels.end) return;
    const uint8_t* unit = own_panel + int64_t{slab / L::slabs_per_unit} * L::unit_bytes;
    // When two warps share a panel, each copies one tile.
    QC_ROLLED
    for (int i = token_group; i < 2; i += AmpereConfig::warps / config.panel_warps) {
      const uint32_t to = stage + config.x_bytes + (2 * panel + i) * tile_bytes + lane_index() * 16;
      const uint8_t* from = unit + i * L::tile_bytes + lane_index() * 16;
      QC_UNROLL
      for (int at = 0; at < tile_bytes; at += 512) {
        const int own = at + lane_index() * 16;
        const int skipped = own < L::slab_bytes ? slab % L::slabs_per_unit : L::slabs_per_unit - 1;
        if (own < tile_bytes) copy_async(to + at, from + at + skipped * L::slab_bytes);
      }
    }
  }

  QC_DEVICE void copy_tokens(int slab, uint32_t stage) const {
    const int token = threadIdx.x / 16;
    const int column = slab * slab_length + threadIdx.x % 16 * 8;
    const bool valid = column < problem.cols;
    const uint16_t* from = static_cast<const uint16_t*>(problem.x.data) +
                           (tile.first + token) * problem.x.stride + (valid ? column : 0);
    const uint32_t to = stage + x_offset(token, threadIdx.x % 16);
#pragma unroll 2
    for (int row = 0; token + row < tile.count; row += threads / 16) {
      copy_async(to + row * row_bytes, from + row * problem.x.stride, valid);
    }
  }

  QC_DEVICE void wait_for_stage() const {
    if (config.stages == 2) wait_for_copies<0>();
    if (config.stages == 3) wait_for_copies<1>();
    if (config.stages == 4) wait_for_copies<2>();
    __syncthreads();
  }

  QC_DEVICE void multiply(WarpProduct<F, T, TokenTiles>& product) const {
    const uint8_t* own_panel =
        problem.panel_data(tile.expert, smaller(panels.begin + panel, panels.end - 1), L::unit_bytes);
    const Place corner = problem.corner(tile.expert, panels.begin + panel);
    const bool idle = panels.begin + panel >= panels.end || token_group * 8 * TokenTiles >= tile.count;
    const int x_row = token_group * 8 * TokenTiles + lane_index() % 8;
    int filling = 0;
    QC_ROLLED
    for (int ahead = slabs.begin; ahead < slabs.end + config.stages - 1; ++ahead) {
      const int slab = ahead - (config.stages - 1);
      if (slab >= slabs.begin) wait_for_stage();
      if (ahead < slabs.end) {
        copy_weights(ahead, shared_address(shared) + filling * config.stage_bytes, own_panel);
        copy_tokens(ahead, shared_address(shared) + filling * config.stage_bytes);
      }
      commit_copies();
      // The oldest stage is both the one to multiply and the next to fill.
      if (++filling == config.stages) filling = 0;
      if (slab < slabs.begin || idle) continue;
      const uint8_t* stage = shared + filling * config.stage_bytes;
      QC_UNROLL
      for (int i = 0; i < 2; ++i) {
        const uint8_t* codes = stage + config.x_bytes + (2 * panel + i) * tile_bytes;
        product.tiles[i].load(codes, codes + L::slab_bytes, slab % L::slabs_per_unit,
                              corner.moved(i * tile_rows, slab / L::slabs_per_unit * L::unit_length));
      }
      product.multiply([&](int token_tile, int step) {
        return shared_address(stage) + x_offset(x_row, 2 * step + lane_index() / 8) +
               token_tile * 8 * row_bytes;
      });
    }
  }

  QC_DEVICE void run(float4* partial_sums) const {
    WarpProduct<F, T, TokenTiles> product;
    multiply(product);
    const int stride = sums_stride(config.panel_warps);
    __syncthreads();
    product.store(
        reinterpret_cast<float*>(shared) + token_group * 8 * TokenTiles * stride + panel * panel_rows, stride,
        8 * TokenTiles);
    __syncthreads();

    const int row_quads = config.panel_warps * quads_per_panel;
    const int quad = panels.begin * quads_per_panel + threadIdx.x % row_quads;
    if (quad >= panels.end * quads_per_panel) return;
    const float4* sums = reinterpret_cast<const float4*>(shared) + threadIdx.x % row_quads;
    const TokenTurns turns{static_cast<int>(threadIdx.x) / row_quads, threads / row_quads};
    if (config.splits == 1) {
      QuadWriter(problem, tile, quad).write(turns, [&](int token, int quads) {
        return sums[token * (stride / 4) + quads];
      });
      return;
    }
    const int64_t all_quads = problem.panels * quads_per_panel;
    float4* own = partial_sums + (int64_t{blockIdx.y} * problem.tokens + tile.first) * all_quads + quad;
    for (int token = turns.first; token < tile.count; token += turns.step)
      own[token * all_quads] = sums[token * (stride / 4)];
  }
};

// The grid is (teams * token tiles, splits). partial_sums is [splits][tokens][rows of all panels].
template <class F, class T, int TokenTiles>
__global__ void __launch_bounds__(32 * AmpereConfig::warps, 2)
    tile_gemm_sm80(const __grid_constant__ Problem problem, const __grid_constant__ AmpereConfig config,
                   float4* partial_sums) {
  extern __shared__ __align__(128) uint8_t ampere_shared[];
  wait_for_previous_kernel();
  // Token tiles vary fastest, so that blocks which share weights run together.
  const uint32_t token_tiles = problem.token_tiles(config.tokens());
  const int warp = warp_index();
  const AmpereBlock<F, T, TokenTiles> block{
      problem,
      config,
      ampere_shared,
      problem.token_tile(config.tokens(), blockIdx.x % token_tiles),
      problem.panel_share(config.teams, blockIdx.x / token_tiles),
      share_of(ceil_div(problem.cols, slab_length), config.splits, blockIdx.y),
      warp % config.panel_warps,
      warp / config.panel_warps};
  if (block.tile.count > 0 && block.panels.begin < block.panels.end) block.run(partial_sums);
}

}  // namespace qc::sdk::detail
