// y = x * transpose(w) in int8 on Ampere and later, for any extents and any alignment. One tile a block.
//
//   x, w: global -cp.async-> stages of 128 columns -ldmatrix-> mma.sync -> i32 sums -> epilogue -> y
//
// A stage is the tile's tokens and then its rows, a line of 128 bytes each. The 16-byte pieces of line i are
// permuted by i % 8, so that ldmatrix meets no bank conflict. The epilogue reuses the stages' memory.
#include <quixicore/sdk/cuda/int8_mma.cuh>
#include <quixicore/sdk/cuda/shared.cuh>

#include "int8_epilogue.cuh"

namespace qc::quantization {
namespace {

QC_DEVICE int piece_offset(int line, int piece) { return line * stage_cols + (piece ^ (line & 7)) * 16; }

// Lines from `first` of a matrix that has `count`. Whatever lies outside it becomes zeros.
template <int Lines, int Threads>
QC_DEVICE void load_lines(uint8_t* to, Int8Rows matrix, int first, int count, int stage_column, int cols) {
  constexpr int lines_at_once = Threads / 8;
  const int piece = threadIdx.x % 8;
  const int own_line = threadIdx.x / 8;
  const int column = stage_column + 16 * piece;
  const int8_t* from = matrix.row(first + own_line) + column;
  const int lines_left = column < cols ? count - first - own_line : 0;
  to += piece_offset(own_line, piece);
  if (matrix.aligned() && (column + 16 <= cols || column >= cols)) {
    QC_UNROLL
    for (int line = 0; line < Lines; line += lines_at_once) {
      const bool inside = line < lines_left;
      copy_async(shared_address(to) + line * stage_cols, inside ? from + line * matrix.stride : matrix.data,
                 inside);
    }
    return;
  }
  QC_ROLLED
  for (int line = 0; line < Lines; line += lines_at_once, from += lines_at_once * matrix.stride) {
    const int bytes = line < lines_left ? cols - column : 0;
    uint32_t words[4] = {};
    QC_UNROLL
    for (int i = 0; i < 16; ++i) {
      if (i < bytes) words[i / 4] |= static_cast<uint32_t>(static_cast<uint8_t>(from[i])) << (i % 4 * 8);
    }
    *reinterpret_cast<uint4*>(to + line * stage_cols) = {words[0], words[1], words[2], words[3]};
  }
}

// `x` and `w` are the warp's first lines in a stage.
template <int Strips, int Count>
QC_DEVICE void multiply_stage(uint32_t x, uint32_t w, int32_t (&sums)[Strips][Count]) {
  const int lane = lane_index();
  QC_UNROLL
  for (int piece = 0; piece < 8; piece += 2) {
    uint32_t a[Strips][4];
    QC_UNROLL
    for (int i = 0; i < Strips; ++i)
      load_matrices(a[i], x + piece_offset(lane % 16, piece + lane / 16) + 16 * i * stage_cols);
    QC_UNROLL
    for (int row = 0; row < 2 * Count; row += 16) {
      uint32_t b[4];
      load_matrices(b, w + piece_offset(lane / 16 * 8 + lane % 8, piece + lane / 8 % 2) + row * stage_cols);
      QC_UNROLL
      for (int i = 0; i < Strips; ++i) {
        mma_int8(sums[i] + row / 2, a[i], b[0], b[1]);
        mma_int8(sums[i] + row / 2 + 4, a[i], b[2], b[3]);
      }
    }
  }
}

template <int Index>
__global__ void __launch_bounds__(ampere_tiles[Index].threads())
    int8_gemm_sm80(const __grid_constant__ Int8Product product) {
  uint8_t* const shared = dynamic_shared();
  constexpr AmpereTile shape = ampere_tiles[Index];
  constexpr int threads = shape.threads();
  constexpr int stage_bytes = shape.stage_bytes();
  constexpr int weights_offset = shape.tokens * stage_cols;
  static_assert(threads % 64 == 0, "a thread's lines must share one permutation");
  static_assert(sizeof(TileFactors) + threads / 32 * staging_bytes_per_warp <= shape.shared_bytes());

  // Tokens vary fastest, so that blocks which share weights run together.
  const uint32_t down = ceil_div(product.tokens, shape.tokens);
  const Corner tile{static_cast<int>(blockIdx.x % down) * shape.tokens,
                    static_cast<int>(blockIdx.x / down) * shape.rows};
  const int warp = warp_index();
  constexpr int warps_down = shape.tokens / shape.warp_tokens;
  const Corner part{warp % warps_down * shape.warp_tokens, warp / warps_down * shape.warp_rows};
  const int steps = ceil_div(product.cols, stage_cols);
  let_next_kernel_start();
  wait_for_previous_kernel();

  int32_t sums[shape.warp_tokens / 16][shape.warp_rows / 2] = {};
  // The turns before step 0 only fill the stages.
  QC_ROLLED
  for (int step = 1 - shape.stages; step < steps; ++step) {
    wait_for_copies<shape.stages - 2>();
    __syncthreads();
    if (const int ahead = step + shape.stages - 1; ahead < steps) {
      uint8_t* stage = shared + ahead % shape.stages * stage_bytes;
      load_lines<shape.tokens, threads>(stage, product.x, tile.token, product.tokens, ahead * stage_cols,
                                        product.cols);
      load_lines<shape.rows, threads>(stage + weights_offset, product.w, tile.row, product.rows,
                                      ahead * stage_cols, product.cols);
    }
    commit_copies();
    if (step < 0) continue;
    const uint32_t stage = shared_address(shared) + step % shape.stages * stage_bytes;
    multiply_stage(stage + part.token * stage_cols, stage + weights_offset + part.row * stage_cols, sums);
  }
  wait_for_all_copies();
  __syncthreads();

  auto& factors = *reinterpret_cast<TileFactors*>(shared);
  load_factors(product, tile, shape.tokens, shape.rows, threadIdx.x, threads, factors);
  __syncthreads();
  uint8_t* staging = shared + sizeof(TileFactors) + warp * staging_bytes_per_warp;
  QC_UNROLL
  for (int i = 0; i < shape.warp_tokens / 16; ++i)
    store_sums(product, factors, tile, {part.token + 16 * i, part.row}, sums[i], staging);
}

}  // namespace

const void* ampere_int8_kernel(int tile) {
  return reinterpret_cast<const void*>(tile == 0 ? int8_gemm_sm80<0> : int8_gemm_sm80<1>);
}

}  // namespace qc::quantization
