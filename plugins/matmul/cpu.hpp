// The reference: accumulators in f64, which holds those of int8 exactly.
#pragma once

#include <quixicore/sdk/cpu.hpp>
#include <quixicore/sdk/format/elements.hpp>

#include "operations.hpp"

namespace qc::matmul {

class CpuMultiplier final : public Multiplier {
 public:
  void multiply(const Call& /*call*/, const Product& product) const override {
    const int64_t across = ceil_div(product.rows, side);
    parallel_for(ceil_div(product.tokens, side) * across, [&](int64_t tile) {
      multiply_tile(product,
                    {static_cast<int>(tile / across * side), static_cast<int>(tile % across * side)});
    });
  }

 private:
  static constexpr int side = 32;
  using Line = std::array<double, side>;

  // One step of K, with zeros past the last line.
  static Line step_of(const Operand& matrix, qc_dtype dtype, int first, int lines, int k) {
    Line values{};
    for (int i = 0; i < smaller(side, lines - first); ++i) {
      const int8_t* element = matrix.element(first + i, k, dtype_bytes(dtype));
      if (dtype == QC_I8) {
        values[i] = *element;
      } else {
        values[i] =
            dtype == QC_E4M3 ? E4M3::value(static_cast<uint8_t>(*element)) : load_float(element, dtype, 0);
      }
    }
    return values;
  }

  static void multiply_tile(const Product& product, dense::Corner tile) {
    const int tokens = smaller(side, product.tokens - tile.token);
    std::array<Line, side> acc{};
    for (int term = 0; term < product.terms; ++term) {
      const double sign = term > 0 && product.subtracts ? -1 : 1;
      for (int k = 0; k < product.cols; ++k) {
        const Line x =
            step_of(dense::of_term(product.x, term), product.operand_dtype, tile.token, product.tokens, k);
        const Line w =
            step_of(dense::of_term(product.w, term), product.operand_dtype, tile.row, product.rows, k);
        for (int m = 0; m < tokens; ++m) {
          for (int n = 0; n < side; ++n) acc[m][n] += sign * x[m] * w[n];
        }
      }
    }
    for (int m = 0; m < tokens; ++m) {
      for (int n = 0; n < smaller(side, product.rows - tile.row); ++n) {
        if (product.dtype == QC_I32) {
          product.integers(tile.token + m)[tile.row + n] =
              static_cast<int32_t>(static_cast<int64_t>(acc[m][n]));
        } else {
          product.finish(tile.token + m, tile.row + n, static_cast<float>(acc[m][n]));
        }
      }
    }
  }
};

}  // namespace qc::matmul
