// Adds the bf16 product of ../int8_outliers.hpp to finished accumulators. Both operands come straight from
// memory: the order of the slots is free, so a lane takes 16 neighbouring bytes of a row for its two steps.
#pragma once

#include <kernels/qgemm/int8_outliers.hpp>
#include <quixicore/sdk/cuda/floats.cuh>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

// Operand A is Strips times 16 rows of `a`, which start `strip_rows` apart, and operand B is Tiles times 8
// rows of `b`. acc(strip, tile) points to their four accumulators, which are floats or the bits of floats.
template <int Strips, int Tiles, class Accumulators>
QC_DEVICE void add_outlier_product(const OutlierValues* a, int strip_rows, const OutlierValues* b,
                                   Accumulators acc) {
  const auto own = [](const OutlierValues* eight) {
    return reinterpret_cast<const uint4*>(eight)[lane_index()];
  };
  uint32_t fragments[Strips][2][4];
  QC_UNROLL
  for (int i = 0; i < 2 * Strips; ++i) {
    const uint4 row = own(a + i / 2 * strip_rows + i % 2 * 8);
    auto& steps = fragments[i / 2];
    steps[0][i % 2] = row.x;
    steps[0][2 + i % 2] = row.y;
    steps[1][i % 2] = row.z;
    steps[1][2 + i % 2] = row.w;
  }
  QC_UNROLL
  for (int tile = 0; tile < Tiles; ++tile) {
    const uint4 column = own(b + 8 * tile);
    QC_UNROLL
    for (int strip = 0; strip < Strips; ++strip) {
      float sums[4];
      memcpy(sums, acc(strip, tile), sizeof sums);
      BF16::mma(sums, fragments[strip][0], column.x, column.y);
      BF16::mma(sums, fragments[strip][1], column.z, column.w);
      memcpy(acc(strip, tile), sums, sizeof sums);
    }
  }
}

}  // namespace qc::kernels
