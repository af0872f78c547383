// How ternary weights and int8 activations become operands of the integer tensor cores.
//
// A prepared word holds a lane's 16 codes of one block. Bits 2i and 2i + 1 of its four bytes are register i
// of operand A, whose bytes are then the columns c, c + 16, c + 1 and c + 17, with c = i / 2 * 8 + lane % 4
// * 2.
#include <kernels/qgemm/epilogue/warp_reduce.cuh>
#include <kernels/qgemm/mainloop/direct.cuh>
#include <kernels/qgemm/mma/mma_sync_ternary.cuh>
#include <kernels/qgemm/scheduler/data_parallel.cuh>

#include "int_gemm.hpp"

namespace qc::formats {
namespace {

constexpr int k_tile_blocks = BitnetLayout::blocks_per_k_block;
constexpr int k_tile_words = k_tile_cols / 4;
static_assert(k_tile_blocks == 4 && BitnetLayout::Packing::words_per_lane == 4 &&
              BitnetLayout::side_row_bytes == 8);

// A k-tile of a token becomes [lane % 4][block][register of operand B], with zeros past K.
__global__ void __launch_bounds__(ternary_threads)
    stage_tokens(const __grid_constant__ TernaryProduct product) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int row_words = product.k_tiles() * k_tile_words;
  for (int64_t i = grid_thread(); i < int64_t{product.tokens} * row_words; i += grid_threads()) {
    const int word = static_cast<int>(i % row_words);
    const int block = word / k_tile_words * k_tile_blocks + word / 2 % k_tile_blocks;
    const int column = block * Bitnet::block_length + word % 2 * 8 + word % k_tile_words / 8 * 2;
    const auto* x = reinterpret_cast<const uint8_t*>(product.x.row(i / row_words)) + column;
    product.staged[i] = block < product.blocks() ? x[0] | x[16] << 8 | x[1] << 16 | uint32_t{x[17]} << 24 : 0;
  }
}

// In f16, the bits 0x6400 and a byte are 1024 more than that byte.
QC_DEVICE uint32_t widened_pair(uint32_t codes, uint32_t selector) {
  return F16::sub(__byte_perm(codes ^ 0x80808080U, 0x64, selector), 0x64806480U);
}

__global__ void __launch_bounds__(ternary_threads)
    widen_tokens(const __grid_constant__ IntProduct product, uint4* widened, float* scales) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int8_t* const row = product.x.row(blockIdx.x);
  const int octets = product.cols / 8;
  const auto widen_all = [&](auto load) {
#pragma unroll 2
    for (int i = threadIdx.x; i < octets; i += ternary_threads) {
      const uint2 codes = load(row + 8 * i);
      widened[int64_t{blockIdx.x} * octets + i] = {
          widened_pair(codes.x, 0x4140), widened_pair(codes.x, 0x4342), widened_pair(codes.y, 0x4140),
          widened_pair(codes.y, 0x4342)};
    }
  };
  if (product.x.aligned()) {
    widen_all([](const int8_t* from) { return *reinterpret_cast<const uint2*>(from); });
  } else {
    widen_all([](const int8_t* from) {
      uint2 codes;
      memcpy(&codes, from, sizeof codes);
      return codes;
    });
  }
  if (threadIdx.x != 0) return;
  const float scale = scales[blockIdx.x] = product.token_scaling(blockIdx.x).scale;
  if (!is_finite(scale) && product.status != nullptr) atomicOr(product.status, QC_FAULT_VALUE);
}

// A lane's part of 16 rows by one k-tile.
struct TernaryTile {
  uint32_t codes[k_tile_blocks];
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

QC_DEVICE TernaryTile load_prepared(const TernaryProduct& product, int first_row, int k_tile) {
  const uint8_t* tile = product.prepared_tile(first_row, k_tile);
  const uint4 codes = reinterpret_cast<const uint4*>(tile)[lane_index()];
  const uint64_t* scales =
      reinterpret_cast<const uint64_t*>(tile + BitnetLayout::side_offset) + lane_index() / 4;
  return {{codes.x, codes.y, codes.z, codes.w}, {scales[0], scales[8]}};
}

// Gathers what load_prepared would find.
QC_DEVICE TernaryTile load_canonical(const TernaryProduct& product, int first_row, int k_tile) {
  TernaryTile part{};
  QC_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + pair_row(lane_index(), half);
    QC_UNROLL
    for (int block = 0; block < k_tile_blocks; ++block) {
      if (row >= product.rows || k_tile * k_tile_blocks + block >= product.blocks()) continue;
      const uint8_t* bytes = product.canonical_block(row, k_tile * k_tile_blocks + block);
      part.scales[half] |= static_cast<uint64_t>(bytes[0] | bytes[1] << 8) << 16 * block;
      QC_UNROLL
      for (int pair = half; pair < 8; pair += 2) {
        const int column = pair_column(lane_index(), pair);
        part.codes[block] |= (Bitnet::Codes::get(bytes, column) | Bitnet::Codes::get(bytes, column + 1) << 16)
                             << 2 * pair;
      }
    }
  }
  return part;
}

struct TernaryOperands {
  using Params = TernaryProduct;
  using Tile = TernaryTile;
  static constexpr int threads = ternary_threads;

  QC_DEVICE static void load(const TernaryProduct& product, int row, int k_tile, Tile (&tiles)[2]) {
    if (product.prepared) {
      QC_UNROLL
      for (int i = 0; i < 2; ++i) tiles[i] = load_prepared(product, row + i * tile_rows, k_tile);
    } else {
      QC_UNROLL
      for (int i = 0; i < 2; ++i) tiles[i] = load_canonical(product, row + i * tile_rows, k_tile);
    }
  }

  QC_DEVICE static const uint4* x(const TernaryProduct& product, int64_t token, int k_tile) {
    return reinterpret_cast<const uint4*>(
        product.staged + (token * product.k_tiles() + k_tile) * k_tile_words + lane_index() % 4 * 8);
  }
};

using TernaryGemm = Gemm<TernaryOperands, MmaSyncTernary<ternary_tile_tokens>, DirectMainloop,
                         DataParallelScheduler<TernaryProduct, ternary_tile_tokens, n_tile_rows>,
                         WarpReduceEpilogue<TernaryProduct, ternary_tile_tokens, ternary_threads / 32>>;

}  // namespace

KernelAddress<TernaryProduct> ternary_staging_kernel() { return stage_tokens; }
KernelAddress<IntProduct, uint4*, float*> widening_kernel() { return widen_tokens; }
KernelAddress<TernaryProduct> ternary_gemm_kernel() { return gemm_kernel<TernaryGemm>; }

}  // namespace qc::formats
