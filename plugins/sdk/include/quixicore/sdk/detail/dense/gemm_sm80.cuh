// A dense product on Ampere and later, for any extents and any alignment. One tile a block.
//
//   x, w: global -cp.async-> stages of 128 bytes -ldmatrix-> mma.sync -> sums -> epilogue -> y
//
// A stage is the tile's tokens and then its rows, a line of 128 bytes each. The 16-byte pieces of line i are
// permuted by i % 8, so that ldmatrix meets no bank conflict. The epilogue reuses the stages' memory.
#pragma once

#include <quixicore/sdk/detail/dense/steps_sm80.cuh>

namespace qc::sdk::dense {

// Lines from `first` of a matrix that has `count`. Columns count bytes. Whatever lies outside it becomes
// zeros.
template <int Lines, int Threads, class Matrix>
QC_DEVICE void load_lines(uint8_t* to, Matrix matrix, int first, int count, int stage_column, int cols) {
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

template <int Lines, int Threads, class Product, class Matrix>
QC_DEVICE void load_operand(uint8_t* to, const Product& product, Matrix matrix, int first, int count,
                            int step) {
  if constexpr (has_halves<Product>) {
    if (matrix.transposed) {
      QC_ROLLED
      for (int line = 0; line < Lines; line += square_lines) {
        load_lines<square_lines, Threads>(to + line * stage_cols, matrix, step * square_lines, product.cols,
                                          2 * (first + line), 2 * count);
      }
      return;
    }
  }
  load_lines<Lines, Threads>(to, matrix, first, count, step * stage_cols,
                             product.cols * operand_bytes<Product>);
}

template <class Product, bool IsLarge>
__global__ void __launch_bounds__(ampere_tile(Product::operands, IsLarge).threads(), 2)
    gemm_sm80(const __grid_constant__ Product product) {
  using Factors = typename Product::Factors;
  uint8_t* const shared = dynamic_shared();
  constexpr AmpereTile shape = ampere_tile(Product::operands, IsLarge);
  constexpr int threads = shape.threads();
  constexpr int stage_bytes = shape.stage_bytes();
  constexpr int weights_offset = shape.tokens * stage_cols;
  static_assert(threads % 64 == 0, "a thread's lines must share one permutation");
  static_assert(sizeof(Factors) + threads / 32 * staging_bytes_per_warp <= shape.shared_bytes());

  // Tokens vary fastest, so that blocks which share weights run together.
  const uint32_t down = ceil_div(product.tokens, shape.tokens);
  const Corner tile{static_cast<int>(blockIdx.x % down) * shape.tokens,
                    static_cast<int>(blockIdx.x / down) * shape.rows};
  const int warp = warp_index();
  constexpr int warps_down = shape.tokens / shape.warp_tokens;
  const Corner part{warp % warps_down * shape.warp_tokens, warp / warps_down * shape.warp_rows};
  const int term_steps = ceil_div(product.cols * operand_bytes<Product>, stage_cols);
  const int steps = term_steps * terms_of(product);
  let_next_kernel_start();
  wait_for_previous_kernel();

  SumOf<Product> sums[shape.warp_tokens / 16][shape.warp_rows / 2] = {};
  // The turns before step 0 only fill the stages.
  QC_ROLLED
  for (int step = 1 - shape.stages; step < steps; ++step) {
    wait_for_copies<shape.stages - 2>();
    __syncthreads();
    if (const int ahead = step + shape.stages - 1; ahead < steps) {
      uint8_t* stage = shared + ahead % shape.stages * stage_bytes;
      const int term = has_halves<Product> && ahead >= term_steps ? 1 : 0;
      load_operand<shape.tokens, threads>(stage, product, of_term(product.x, term), tile.token,
                                          product.tokens, ahead - term * term_steps);
      load_operand<shape.rows, threads>(stage + weights_offset, product, of_term(product.w, term), tile.row,
                                        product.rows, ahead - term * term_steps);
    }
    commit_copies();
    if (step < 0) continue;
    const uint32_t stage = shared_address(shared) + step % shape.stages * stage_bytes;
    multiply_stage(product, stage, stage + weights_offset, part, sums);
    // a - b is -(-a + b).
    if constexpr (has_halves<Product>) {
      if (product.subtracts && (step + 1 == term_steps || step + 1 == steps)) negate(sums);
    }
  }
  wait_for_all_copies();
  __syncthreads();

  auto& factors = *reinterpret_cast<Factors*>(shared);
  load_factors(product, tile, shape.tokens, shape.rows, threadIdx.x, threads, factors);
  __syncthreads();
  uint8_t* staging = shared + sizeof(Factors) + warp * staging_bytes_per_warp;
  QC_UNROLL
  for (int i = 0; i < shape.warp_tokens / 16; ++i)
    store_sums(product, factors, tile, {part.token + 16 * i, part.row}, sums[i], staging);
}

template <class Product>
const void* ampere_kernel(bool is_large) {
  return reinterpret_cast<const void*>(is_large ? gemm_sm80<Product, true> : gemm_sm80<Product, false>);
}

}  // namespace qc::sdk::dense
