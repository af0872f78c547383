// y = x * transpose(W) on Ampere and later, for any number of tokens, within 99 KiB of shared memory.
//
//   W: global -cp.async-> stage -decode-> registers -+
//   x: global -cp.async-> stage -ldmatrix------------+-> mma.sync -> f32 sums -> shared -> y
//
// A stage is one slab. Each of four warps multiplies its own panel by all the block's tokens, so nothing
// is decoded twice. Blocks that share K leave their sums in the workspace for a second kernel to add.
#pragma once

#include <quixicore/sdk/detail/epilogue.cuh>
#include <quixicore/sdk/detail/warp_product.cuh>

namespace qc::sdk::detail {

template <class F, class T, int Tokens>
struct AmpereBlock {
  using L = Layout<F>;
  using Decoder = DecoderOf<F, T, ampere_table_budget>;
  using Product = WarpProduct<F, T, Tokens / 8, Decoder>;
  static constexpr int threads = AmpereConfig::threads;
  static constexpr int row_bytes = 2 * slab_length;
  static constexpr int x_bytes = Tokens * row_bytes;
  static constexpr int stage_bytes = AmpereConfig{Tokens, 0, 0, 0}.stage_bytes(L::geometry());
  static constexpr int tile_bytes = (stage_bytes - x_bytes) / (2 * AmpereConfig::panels);

  const Problem& problem;
  const AmpereConfig& config;
  uint8_t* shared;
  TokenTile tile;
  Share panels;
  Share slabs;
  int warp;

  // Rows of x are 16 chunks of 16 bytes, shuffled so that ldmatrix meets no bank conflict.
  QC_DEVICE static int x_offset(int token, int chunk) { return token * row_bytes + (chunk ^ token % 8) * 16; }

  QC_DEVICE uint8_t* decoders() const { return shared + config.stages * stage_bytes; }

  QC_DEVICE void copy_weights(uint32_t slab, uint32_t stage, const uint8_t* panel) const {
    const int own = lane_index() * 16;
    const uint8_t* from = panel + uint64_t{slab / L::slabs_per_unit} * L::unit_bytes + own;
    const uint32_t to = stage + x_bytes + 2 * warp * tile_bytes + own;
    QC_UNROLL
    for (int at = 0; at < tile_bytes; at += 512) {
      if (at + own >= tile_bytes) break;
      const int slabs_before = at + own < L::slab_bytes ? slab % L::slabs_per_unit : L::slabs_per_unit - 1;
      QC_UNROLL
      for (int i = 0; i < 2; ++i)
        copy_async(to + i * tile_bytes + at, from + i * L::tile_bytes + at + slabs_before * L::slab_bytes);
    }
  }

  // Columns past K become zeros. Rows past the last token keep stale bytes; their sums are dropped.
  QC_DEVICE void copy_tokens(int slab, uint32_t stage) const {
    constexpr int rows_at_once = threads / 16;
    const int token = threadIdx.x / 16;
    const int column = slab * slab_length + threadIdx.x % 16 * 8;
    const bool valid = column < problem.cols;
    const uint16_t* from = static_cast<const uint16_t*>(problem.x.data) +
                           (tile.first + token) * problem.x.stride + (valid ? column : 0);
    const uint32_t to = stage + x_offset(token, threadIdx.x % 16);
    QC_UNROLL
    for (int row = 0; row < Tokens; row += rows_at_once, from += rows_at_once * problem.x.stride) {
      if (row < tile.count - token) copy_async(to + row * row_bytes, from, valid);
    }
  }

  QC_DEVICE void multiply(Product& product) const {
    // A warp with no panel repeats the last one.
    const int panel = smaller(panels.begin + warp, panels.end - 1);
    const uint8_t* weights = problem.panel_data(tile.expert(), panel, L::unit_bytes);
    const Place corner = problem.corner(tile.expert(), panel);
    int filling = 0;
    const auto fill = [&](int slab) {
      if (slab < slabs.end) {
        copy_weights(slab, shared_address(shared) + filling * stage_bytes, weights);
        copy_tokens(slab, shared_address(shared) + filling * stage_bytes);
      }
      commit_copies();
      if (++filling == config.stages) filling = 0;
    };
    QC_ROLLED
    for (int ahead = 0; ahead < config.stages - 1; ++ahead) fill(slabs.begin + ahead);
    Decoder::fill(decoders(), threadIdx.x, threads);
    start_decoding<F>(problem, product.tiles, corner,
                      {slabs.begin / L::slabs_per_unit, ceil_div(slabs.end, L::slabs_per_unit)});
    QC_ROLLED
    for (uint32_t slab = slabs.begin; slab < slabs.end; ++slab) {
      if (config.stages == 2) wait_for_copies<0>();
      wait_for_copies<1>();
      __syncthreads();
      fill(slab + config.stages - 1);
      // The next stage to fill is the oldest.
      const uint8_t* stage = shared + filling * stage_bytes;
      QC_UNROLL
      for (int i = 0; i < 2; ++i) {
        const uint8_t* codes = stage + x_bytes + (2 * warp + i) * tile_bytes;
        const Place place = corner.moved(i * tile_rows, slab / L::slabs_per_unit * L::unit_length);
        product.tiles[i].load(codes,
                              {codes + L::slab_bytes, place, static_cast<int>(slab % L::slabs_per_unit)});
      }
      product.multiply([&](int token_tile, int step) {
        return shared_address(stage) + x_offset(lane_index() % 8, 2 * step + lane_index() / 8) +
               token_tile * 8 * row_bytes;
      });
    }
  }

  QC_DEVICE void run(float4* partial_sums) const {
    constexpr int stride = sums_stride(AmpereConfig::panels);
    Product product(decoders(), warp);
    multiply(product);
    __syncthreads();
    product.store(reinterpret_cast<float*>(shared) + warp * panel_rows, stride, Tokens);
    __syncthreads();

    // A warp spans the block's rows.
    const int quad = panels.begin * quads_per_panel + lane_index();
    if (quad >= panels.end * quads_per_panel) return;
    const auto load = [&](int token, int quads) {
      return reinterpret_cast<const float4*>(shared)[token * (stride / 4) + lane_index() + quads];
    };
    if (config.splits == 1)
      return QuadWriter(problem, tile, quad).write<4>({warp, AmpereConfig::panels}, load);
    const int64_t all_quads = problem.panels * quads_per_panel;
    float4* own = partial_sums + (int64_t{blockIdx.y} * problem.tokens + tile.first) * all_quads + quad;
#pragma unroll 4
    for (int token = warp; token < tile.count; token += AmpereConfig::panels)
      own[token * all_quads] = load(token, 0);
  }
};

// The grid is (teams * token tiles, splits). partial_sums is [splits][tokens][rows of all panels].
template <class F, class T, int Tokens>
__global__ void __launch_bounds__(AmpereConfig::threads, AmpereConfig::blocks_per_multiprocessor(Tokens))
    tile_gemm_sm80(const __grid_constant__ Problem problem, const __grid_constant__ AmpereConfig config,
                   float4* partial_sums) {
  // Not dynamic_shared(): this kernel has no register to spare for the address.
  extern __shared__ __align__(1024) uint8_t ampere_shared[];
  wait_for_previous_kernel();
  // Token tiles vary fastest, so that blocks which share weights run together.
  const uint32_t token_tiles = problem.token_tiles(Tokens);
  const AmpereBlock<F, T, Tokens> block{
      problem,
      config,
      ampere_shared,
      problem.token_tile(Tokens, blockIdx.x % token_tiles),
      share_of(problem.panels, config.teams, blockIdx.x / token_tiles, problem.panel_granule()),
      share_of(ceil_div(problem.cols, slab_length), config.splits, blockIdx.y),
      warp_index()};
  if (uniform(block.tile.count) > 0 && block.panels.begin < block.panels.end) block.run(partial_sums);
}

}  // namespace qc::sdk::detail
