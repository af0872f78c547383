// A warp's part of one stage of a dense product, by mma.sync.
#pragma once

#include <kernels/dense/tiles.hpp>
#include <quixicore/sdk/cuda/floats.cuh>
#include <quixicore/sdk/cuda/int8_mma.cuh>
#include <quixicore/sdk/cuda/tiles.cuh>

namespace qc::kernels::dense {

QC_DEVICE int piece_offset(int line, int piece) { return line * stage_cols + (piece ^ (line & 7)) * 16; }

// Sixteen lines from `first`, in the order of operand A or B.
template <bool Transposed, bool IsA>
QC_DEVICE void load_step(uint32_t (&matrices)[4], uint32_t stage, int first, int step) {
  const int lane = lane_index();
  const int line = 8 * (IsA ? lane / 8 % 2 : lane / 16);
  const int half = IsA ? lane / 16 : lane / 8 % 2;
  if constexpr (Transposed) {
    const uint32_t square = stage + first / square_lines * square_lines * stage_cols;
    load_transposed_matrices(matrices, square + piece_offset(lane % 8, (first % square_lines + line) / 8) +
                                           (16 * step + 8 * half) * stage_cols);
  } else {
    load_matrices(matrices, stage + first * stage_cols + piece_offset(line + lane % 8, 2 * step + half));
  }
}

// add(accumulators of a strip, group of 16 rows, a, b)
template <bool TurnX, bool TurnW, class Sum, int Strips, int Count, class Add>
QC_DEVICE void for_each_step(uint32_t x, uint32_t w, Corner part, Sum (&acc)[Strips][Count], Add add) {
  QC_UNROLL
  for (int step = 0; step < stage_cols / 32; ++step) {
    uint32_t a[Strips][4];
    QC_UNROLL
    for (int i = 0; i < Strips; ++i) load_step<TurnX, true>(a[i], x, part.token + 16 * i, step);
    QC_UNROLL
    for (int group = 0; group < Count / 8; ++group) {
      uint32_t b[4];
      load_step<TurnW, false>(b, w, part.row + 16 * group, step);
      QC_UNROLL
      for (int i = 0; i < Strips; ++i) add(acc[i], group, a[i], b);
    }
  }
}

// As two steps of f16, which holds every code exactly. Both operands are in the same new order of K.
template <int Count>
QC_DEVICE void add_e4m3_product(float (&acc)[Count], int group, const uint32_t (&a)[4],
                                const uint32_t (&b)[4]) {
  QC_UNROLL
  for (int half = 0; half < 2; ++half) {
    uint32_t left[4], right[4];
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      left[i] = e4m3_pair_to_f16(a[i], half);
      right[i] = e4m3_pair_to_f16(b[i], half);
    }
    add_product<F16>(acc, group, left, right);
  }
}

template <class T, class Product, int Strips, int Count>
QC_DEVICE void multiply_halves(const Product& product, uint32_t x, uint32_t w, Corner part,
                               float (&acc)[Strips][Count]) {
  const auto add = [](auto& strip, int group, const auto& a, const auto& b) {
    add_product<T>(strip, group, a, b);
  };
  if (product.x.transposed) {
    if (product.w.transposed) return for_each_step<true, true>(x, w, part, acc, add);
    return for_each_step<true, false>(x, w, part, acc, add);
  }
  if (product.w.transposed) return for_each_step<false, true>(x, w, part, acc, add);
  for_each_step<false, false>(x, w, part, acc, add);
}

// `x` and `w` are the operands in a stage, and `part` is where the warp starts in them.
template <class Product, class Accumulators>
QC_DEVICE void multiply_stage(const Product& product, uint32_t x, uint32_t w, Corner part,
                              Accumulators& acc) {
  if constexpr (has_halves<Product>) {
    product.dtype == QC_F16 ? multiply_halves<F16>(product, x, w, part, acc)
                            : multiply_halves<BF16>(product, x, w, part, acc);
  } else {
    for_each_step<false, false>(x, w, part, acc, [](auto& strip, int group, const auto& a, const auto& b) {
      if constexpr (Product::operands == Operands::e4m3) {
        add_e4m3_product(strip, group, a, b);
      } else {
        mma_int8(strip + 8 * group, a, b[0], b[1]);
        mma_int8(strip + 8 * group + 4, a, b[2], b[3]);
      }
    });
  }
}

template <int Strips, int Count>
QC_DEVICE void negate(float (&acc)[Strips][Count]) {
  QC_UNROLL
  for (int e = 0; e < Strips * Count; ++e) acc[e / Count][e % Count] = -acc[e / Count][e % Count];
}

}  // namespace qc::kernels::dense
