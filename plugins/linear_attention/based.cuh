// Based in chunks. The features x_a * x_b are never made: x_a is a factor outside a product over b.
#pragma once

#include <kernels/recurrent/cuda.cuh>

#include "problems.hpp"

namespace qc::linear {

template <class Type>
struct TaylorMemory {
  using T = Type;
  using Keys = SharedTile<taylor_length>;
  static constexpr int width = taylor_length;
  static constexpr float linear = taylor_linear * taylor_linear;
  static constexpr float square = taylor_square * taylor_square;

  // Accumulators of v, of v * k_b and of v * k_a * k_b, without the features' constants.
  float constants[2] = {};
  float firsts[8] = {};
  float seconds[taylor_length][8] = {};

  QC_DEVICE static float weigh(float dot) { return fmaf(fmaf(square, dot, linear), dot, 1); }

  template <class Visit>
  QC_DEVICE void for_each(Visit visit) {
    QC_UNROLL
    for (int e = 0; e < 8; ++e) {
      const int row = acc_row(acc_half(e));
      const int b = acc_column(e);
      if (b == 0) visit(constants[acc_half(e)], row, 0, 1.0F);
      visit(firsts[e], row, 1 + b, taylor_linear);
      QC_UNROLL
      for (int a = 0; a < taylor_length; ++a)
        visit(seconds[a][e], row, 1 + (a + 1) * taylor_length + b, taylor_square);
    }
  }

  QC_DEVICE void recall(float (&acc)[32], Keys queries) const {
    QC_UNROLL
    for (int group = 0; group < 4; ++group) {
      const auto right = Fragment<T>::template load<false>(queries.from(16 * group));
      float total[8] = {};
      QC_UNROLL
      for (int a = 0; a < taylor_length; ++a) {
        float part[8] = {};
        add_fragments(part, 0, Fragment<T>::of_acc(seconds[a], 0), right);
        QC_UNROLL
        for (int i = 0; i < 8; ++i) total[i] = fmaf(part[i], value(queries, 8 * group + i, a), total[i]);
      }
      float part[8] = {};
      add_fragments(part, 0, Fragment<T>::of_acc(firsts, 0), right);
      QC_UNROLL
      for (int i = 0; i < 8; ++i)
        acc[8 * group + i] = fmaf(square, total[i], fmaf(linear, part[i], constants[acc_half(i)]));
    }
  }

  QC_DEVICE void remember(const float (&values)[32], Keys keys, const ChunkDecays& /*none*/) {
    float totals[2] = {};
    QC_UNROLL
    for (int e = 0; e < 32; ++e) totals[acc_half(e)] += values[e];
    QC_UNROLL
    for (int half = 0; half < 2; ++half) constants[half] += row_reduce(totals[half], Add{});
    QC_UNROLL
    for (int step = 0; step < 4; ++step) {
      const auto right = Fragment<T>::template load<true>(keys.from(16 * step));
      add_fragments(firsts, 0, Fragment<T>::of_acc(values, step), right);
      QC_UNROLL
      for (int a = 0; a < taylor_length; ++a) {
        const auto left =
            Fragment<T>::of([&](int i) { return values[8 * step + i] * value(keys, 8 * step + i, a); });
        add_fragments(seconds[a], 0, left, right);
      }
    }
  }

 private:
  // Column a of the token that a lane's sum e belongs to.
  QC_DEVICE static float value(Keys keys, int e, int a) {
    return half_of<T>(*reinterpret_cast<const uint32_t*>(keys.at(acc_column(e), a & ~1)), a % 2);
  }
};

struct TaylorChunks : ChunkedFunction {
  TaylorChunks(const Planning& planning, const Recurrence& planned)
      : ChunkedFunction(planned.dtype == QC_F16 ? of<TaylorMemory<F16>>(planning)
                                                : of<TaylorMemory<BF16>>(planning)) {}
};

}  // namespace qc::linear
