// y = x * transpose(W) for int8 x and ternary W, on the integer tensor cores. A block takes 32 tokens by a
// panel of 32 rows. Its warps take turns at the slabs of K, and their sums meet in a fixed order.
//
//   W: global -> one word a lane for each block -shift and mask-> operand A -+
//   x: global -staging-> the same order of columns -------------> operand B -+-> mma -> i32 -times d-> f32
//   sums
//
// A prepared word holds a lane's 16 codes of one block. Bits 2i and 2i + 1 of its four bytes are register i
// of operand A, whose bytes are then the columns c, c + 16, c + 1 and c + 17, with c = i / 2 * 8 + lane % 4
// * 2.
#include <quixicore/sdk/cuda/int8_mma.cuh>
#include <quixicore/sdk/cuda/threads.cuh>

#include "int_gemm.hpp"

namespace qc::formats {
namespace {

using detail::panel_rows;
using detail::slab_length;
using detail::tile_rows;

constexpr int warps = ternary_threads / 32;
constexpr int slab_blocks = BitnetLayout::blocks_per_unit;
constexpr int slab_words = slab_length / 4;
constexpr int token_groups = ternary_tile_tokens / 8;
static_assert(slab_blocks == 4 && BitnetLayout::Packing::words_per_lane == 4 &&
              BitnetLayout::side_row_bytes == 8);

// A slab of a token becomes [lane % 4][block][register of operand B], with zeros past K.
__global__ void __launch_bounds__(ternary_threads)
    stage_tokens(const __grid_constant__ TernaryProduct product, uint32_t* staged) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int row_words = product.slabs() * slab_words;
  for (int64_t i = grid_thread(); i < int64_t{product.tokens} * row_words; i += grid_threads()) {
    const int word = static_cast<int>(i % row_words);
    const int block = word / slab_words * slab_blocks + word / 2 % slab_blocks;
    const int column = block * Bitnet::block_length + word % 2 * 8 + word % slab_words / 8 * 2;
    const auto* x = reinterpret_cast<const uint8_t*>(product.x.row(i / row_words)) + column;
    staged[i] = block < product.blocks() ? x[0] | x[16] << 8 | x[1] << 16 | uint32_t{x[17]} << 24 : 0;
  }
}

// A lane's part of 16 rows by one slab.
struct TileSlab {
  uint32_t codes[slab_blocks];
  uint64_t scales[2];  // four f16 for each of the rows lane / 4 and lane / 4 + 8

  QC_DEVICE float scale(int half, int block) const {
    return f16_to_float(static_cast<uint16_t>(scales[half] >> 16 * block));
  }

  QC_DEVICE void decode(int block, uint32_t (&a)[4]) const {
    // Takes 1 from each byte, with no borrow between them.
    QC_UNROLL
    for (int i = 0; i < 4; ++i) a[i] = ((codes[block] >> 2 * i & 0x03030303U) + 0x7F7F7F7FU) ^ 0x80808080U;
  }
};

QC_DEVICE TileSlab load_prepared(const TernaryProduct& product, int first_row, int slab) {
  const uint8_t* tile = product.prepared_tile(first_row, slab);
  const uint4 codes = reinterpret_cast<const uint4*>(tile)[lane_index()];
  const uint64_t* scales =
      reinterpret_cast<const uint64_t*>(tile + BitnetLayout::side_offset) + lane_index() / 4;
  return {{codes.x, codes.y, codes.z, codes.w}, {scales[0], scales[8]}};
}

// Gathers what load_prepared would find.
QC_DEVICE TileSlab load_canonical(const TernaryProduct& product, int first_row, int slab) {
  TileSlab part{};
  QC_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + detail::pair_row(lane_index(), half);
    QC_UNROLL
    for (int block = 0; block < slab_blocks; ++block) {
      if (row >= product.rows || slab * slab_blocks + block >= product.blocks()) continue;
      const uint8_t* bytes = product.canonical_block(row, slab * slab_blocks + block);
      part.scales[half] |= static_cast<uint64_t>(bytes[0] | bytes[1] << 8) << 16 * block;
      QC_UNROLL
      for (int pair = half; pair < 8; pair += 2) {
        const int column = detail::pair_column(lane_index(), pair);
        part.codes[block] |= (Bitnet::Codes::get(bytes, column) | Bitnet::Codes::get(bytes, column + 1) << 16)
                             << 2 * pair;
      }
    }
  }
  return part;
}

// Adds one slab of a panel, times 8 tokens. `x` is the lane's 32 staged bytes.
QC_DEVICE void multiply_slab(const TileSlab (&tiles)[2], const uint4* x, float (&sums)[2][4]) {
  const uint4 low = x[0];
  const uint4 high = x[1];
  const uint32_t b[slab_blocks][2] = {{low.x, low.y}, {low.z, low.w}, {high.x, high.y}, {high.z, high.w}};
  QC_UNROLL
  for (int block = 0; block < slab_blocks; ++block) {
    QC_UNROLL
    for (int tile = 0; tile < 2; ++tile) {
      uint32_t a[4];
      tiles[tile].decode(block, a);
      int32_t dots[4] = {};
      mma_int8(dots, a, b[block][0], b[block][1]);
      QC_UNROLL
      for (int e = 0; e < 4; ++e)
        sums[tile][e] = fmaf(tiles[tile].scale(e / 2, block), static_cast<float>(dots[e]), sums[tile][e]);
    }
  }
}

__global__ void __launch_bounds__(ternary_threads, 2)
    ternary_gemm(const __grid_constant__ TernaryProduct product, const uint32_t* staged) {
  // The padding puts the tokens of a store in different banks.
  __shared__ float of_warp[warps][ternary_tile_tokens][panel_rows + 4];
  let_next_kernel_start();
  wait_for_previous_kernel();
  const uint32_t token_tiles = ceil_div(product.tokens, ternary_tile_tokens);
  const int first_token = blockIdx.x % token_tiles * ternary_tile_tokens;
  const int first_row = blockIdx.x / token_tiles * panel_rows;
  const int tokens = smaller(ternary_tile_tokens, product.tokens - first_token);
  const int warp = warp_index();
  const int lane = lane_index();

  float sums[token_groups][2][4] = {};
  QC_ROLLED
  for (int slab = warp; slab < product.slabs(); slab += warps) {
    TileSlab tiles[2];
    if (product.prepared) {
      QC_UNROLL
      for (int i = 0; i < 2; ++i) tiles[i] = load_prepared(product, first_row + i * tile_rows, slab);
    } else {
      QC_UNROLL
      for (int i = 0; i < 2; ++i) tiles[i] = load_canonical(product, first_row + i * tile_rows, slab);
    }
    __syncwarp();
    QC_UNROLL
    for (int group = 0; group < token_groups; ++group) {
      if (8 * group >= tokens) break;
      const int64_t token = first_token + smaller(8 * group + lane / 4, tokens - 1);
      const uint32_t* x = staged + (token * product.slabs() + slab) * slab_words + lane % 4 * 8;
      multiply_slab(tiles, reinterpret_cast<const uint4*>(x), sums[group]);
    }
  }

  QC_UNROLL
  for (int i = 0; i < token_groups * 8; ++i) {
    const int group = i / 8, tile = i / 4 % 2, e = i % 4;
    of_warp[warp][8 * group + lane % 4 * 2 + e % 2][tile * tile_rows + e / 2 * 8 + lane / 4] =
        sums[group][tile][e];
  }
  __syncthreads();
  if (first_row + lane >= product.rows) return;
  QC_ROLLED
  for (int token = warp; token < tokens; token += warps) {
    float sum = 0;
    for (const auto& part : of_warp) sum += part[token][lane];
    product.finish(first_token + token, first_row + lane, sum);
    if (!is_valid_scale(product.token_scaling(first_token + token).scale) && product.status != nullptr)
      atomicOr(product.status, QC_FAULT_VALUE);
  }
}

}  // namespace

const void* ternary_staging_kernel() { return reinterpret_cast<const void*>(stage_tokens); }
const void* ternary_gemm_kernel() { return reinterpret_cast<const void*>(ternary_gemm); }

}  // namespace qc::formats
