// One call of qgemm_int apart from its weights, as plain values for the kernels of both devices.
#pragma once

#include <kernels/common/act_quant.hpp>

namespace qc::kernels {

struct Int8Rows {
  const int8_t* data;
  int64_t stride;

  [[nodiscard]] QC_HD const int8_t* row(int64_t index) const { return data + index * stride; }
  [[nodiscard]] QC_HD bool aligned() const { return (reinterpret_cast<uintptr_t>(data) | stride) % 16 == 0; }
};

struct IntProduct {
  int32_t tokens;  // M
  int32_t rows;    // N
  int32_t cols;    // K
  qc_dtype dtype;  // of bias and y
  Int8Rows x;
  const float* x_scale;
  const int32_t* x_zero;  // may be null
  int32_t x_scale_step;   // 0 when all tokens share one value, or else 1
  int32_t x_zero_step;
  const void* bias;  // may be null
  void* y;
  int64_t y_stride;
  uint32_t* status;  // may be null

  [[nodiscard]] QC_HD Scaling token_scaling(int64_t token) const {
    return {valid_or_nan(x_scale[token * x_scale_step]), x_zero != nullptr ? x_zero[token * x_zero_step] : 0};
  }
  [[nodiscard]] QC_HD float bias_of(int64_t row) const {
    return bias != nullptr ? load_float(bias, dtype, row) : 0;
  }
  QC_HD void store(int64_t token, int64_t row, float value) const {
    store_float(y, dtype, token * y_stride + row, value);
  }
};

}  // namespace qc::kernels
