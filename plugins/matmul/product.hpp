// Every operation of the plugin as y = epilogue(x * transpose(w)), in plain values for either device.
#pragma once

#include <kernels/common/arguments.hpp>
#include <kernels/dense/tiles.hpp>
#include <quixicore/sdk/activations.hpp>

namespace qc::matmul {
using namespace kernels;

struct Operand {
  const int8_t* data = nullptr;
  const int8_t* next = nullptr;  // of the second term
  int64_t stride = 0;            // in bytes
  bool transposed = false;       // A row is a step of K.
  int64_t gap = 0;               // bytes between the elements of a row, beyond their size

  [[nodiscard]] QC_HD const int8_t* row(int64_t index) const { return data + index * stride; }
  [[nodiscard]] QC_HD bool aligned() const { return (reinterpret_cast<uintptr_t>(data) | stride) % 16 == 0; }
  [[nodiscard]] QC_HD const int8_t* element(int64_t line, int64_t k, int bytes) const {
    return transposed ? row(k) + line * (bytes + gap) : row(line) + k * (bytes + gap);
  }
};

struct ColumnFactors {
  float scale;
  float bias;
};

struct Product {
  int32_t tokens;  // M
  int32_t rows;    // N
  int32_t cols;    // K
  qc_dtype operand_dtype;
  qc_dtype dtype;  // of y
  Operand x{}, w{};
  int32_t terms = 1;
  bool subtracts = false;
  View x_scale{}, w_scale{}, bias{}, gate{}, residual{};
  Activation activation{};
  void* y = nullptr;
  int64_t y_stride = 0;
  Faults faults{};

  [[nodiscard]] bool is_empty() const { return tokens == 0 || rows == 0; }

  [[nodiscard]] QC_HD float token_scale(int token) const { return checked_scale(x_scale, "scale_a", token); }
  [[nodiscard]] QC_HD ColumnFactors column_factors(int row) const {
    return {checked_scale(w_scale, "scale_b", row), bias.present() ? bias.row().get(row) : 0};
  }

  // For the kernels that take one element at a time.
  QC_HD void finish(int token, int row, float sum) const {
    const ColumnFactors column = column_factors(row);
    const float value = activation(fmaf(sum * token_scale(token), column.scale, column.bias));
    store(token, row,
          gate.present() ? fmaf(value, gate.row().get(row), residual.row(token).get(row)) : value);
  }

  QC_HD void store(int64_t token, int64_t row, float value) const {
    store_float(y, dtype, token * y_stride + row, value);
  }
  [[nodiscard]] QC_HD int32_t* integers(int64_t token) const {
    return static_cast<int32_t*>(y) + token * y_stride;
  }

 private:
  [[nodiscard]] QC_HD float checked_scale(const View& scales, const char* name, int index) const {
    if (!scales.present()) return 1;
    return faults.scale_or_nan(scales.at<float>(index), name, scales.strides[0] != 0 ? index : 0);
  }
};

}  // namespace qc::matmul
