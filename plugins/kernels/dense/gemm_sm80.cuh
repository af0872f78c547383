// A dense product on Ampere and later, for any extents and any alignment. One tile a block.
//
//   x, w: global -cp.async-> stages of 128 bytes -ldmatrix-> mma.sync -> accumulators -> epilogue -> y
//
// A stage is the tile's tokens and then its rows, a line of 128 bytes each. The 16-byte pieces of line i are
// swizzled by i % 8, so that ldmatrix meets no bank conflict. The epilogue reuses the stages' memory.
#pragma once

#include <kernels/dense/steps_sm80.cuh>
#include <kernels/qgemm/mainloop/multistage.cuh>
#include <kernels/qgemm/scheduler/data_parallel.cuh>

namespace qc::kernels::dense {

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
class DenseStages {
  static constexpr AmpereTile shape = ampere_tile(Product::operands, IsLarge);
  static constexpr int tile_tokens = shape.tokens, tile_rows = shape.rows, stages = shape.stages;

 public:
  using Params = Product;
  static constexpr bool lets_next_kernel_start = true;
  static constexpr bool warms_up = false;
  static constexpr int threads = shape.threads();
  static constexpr int min_blocks = 2;
  static constexpr int bytes = shape.stage_bytes();
  static_assert(threads % 64 == 0, "a thread's lines must share one swizzle");

  QC_DEVICE DenseStages(const Product& product, Corner tile)
      : product_(product),
        tile_(tile),
        term_steps_(ceil_div(product.cols * operand_bytes<Product>, stage_cols)) {}

  QC_DEVICE static int count() { return stages; }
  [[nodiscard]] QC_DEVICE Steps steps() const { return {0, term_steps_ * terms_of(product_)}; }
  QC_DEVICE static void wait() { wait_for_copies<stages - 2>(); }

  QC_DEVICE void fill(int step, uint8_t* stage) const {
    const int term = has_halves<Product> && step >= term_steps_ ? 1 : 0;
    step -= term * term_steps_;
    load_operand<tile_tokens, threads>(stage, product_, of_term(product_.x, term), tile_.token,
                                       product_.tokens, step);
    load_operand<tile_rows, threads>(stage + tile_tokens * stage_cols, product_, of_term(product_.w, term),
                                     tile_.row, product_.rows, step);
  }

  template <class Mma>
  QC_DEVICE static Mma make(uint8_t* /*shared*/) {
    return {};
  }

  template <class Mma>
  QC_DEVICE void multiply(Mma& mma, int step, const uint8_t* stage) const {
    multiply_stage(product_, shared_address(stage), shared_address(stage) + tile_tokens * stage_cols,
                   mma.part, mma.acc);
    // a - b is -(-a + b).
    if constexpr (has_halves<Product>) {
      if (product_.subtracts && (step + 1 == term_steps_ || step + 1 == steps().end)) negate(mma.acc);
    }
  }

 private:
  const Product& product_;
  Corner tile_;
  int term_steps_;
};

template <class Product, bool IsLarge>
struct DenseMmaSync {
  static constexpr AmpereTile shape = ampere_tile(Product::operands, IsLarge);
  static constexpr int warp_tokens = shape.warp_tokens, warp_rows = shape.warp_rows;
  static constexpr int warps_down = shape.tokens / warp_tokens;

  Corner part{warp_index() % warps_down * warp_tokens, warp_index() / warps_down* warp_rows};
  AccumulatorOf<Product> acc[warp_tokens / 16][warp_rows / 2] = {};
};

// The block loads its factors, and then each warp stores its own accumulators.
template <class Product, bool IsLarge>
struct AmpereEpilogue {
  using Factors = typename Product::Factors;
  static constexpr AmpereTile shape = ampere_tile(Product::operands, IsLarge);
  static constexpr int tokens = shape.tokens, rows = shape.rows, threads = shape.threads();
  static_assert(sizeof(Factors) + threads / 32 * staging_bytes_per_warp <= shape.shared_bytes());

  const Product& product;
  Corner tile;

  QC_DEVICE AmpereEpilogue(const Product& given, Corner own) : product(given), tile(own) {}

  template <class Mma>
  QC_DEVICE void take(const Mma& mma, uint8_t* scratch) const {
    auto& factors = *reinterpret_cast<Factors*>(scratch);
    load_factors(product, tile, tokens, rows, threadIdx.x, threads, factors);
    __syncthreads();
    uint8_t* staging = scratch + sizeof(Factors) + warp_index() * staging_bytes_per_warp;
    QC_UNROLL
    for (int i = 0; i < Mma::warp_tokens / 16; ++i)
      store_acc(product, factors, tile, {mma.part.token + 16 * i, mma.part.row}, mma.acc[i], staging);
  }

  QC_DEVICE static void store(const uint8_t* /*scratch*/) {}
};

template <class Product, bool IsLarge, int Tokens = ampere_tile(Product::operands, IsLarge).tokens,
          int Rows = ampere_tile(Product::operands, IsLarge).rows>
using AmpereGemm = Gemm<DenseStages<Product, IsLarge>, DenseMmaSync<Product, IsLarge>, MultistageMainloop,
                        DataParallelScheduler<Product, Tokens, Rows>, AmpereEpilogue<Product, IsLarge>>;

}  // namespace qc::kernels::dense
