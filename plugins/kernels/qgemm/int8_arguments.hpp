// The base of a kernel for qgemm_int. It reads every argument but the weights.
#pragma once

#include <kernels/qgemm/int8_problem.hpp>
#include <quixicore/sdk/cpu.hpp>

#include <cstdio>

namespace qc::kernels {

// On the CPU: fails on the first of a dense tensor's scales that is negative or not finite.
inline void check_scales(const Call& call, const char* name, const void* scales, qc_dtype dtype,
                         int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float scale = load_float(scales, dtype, i);
    if (is_valid_scale(scale)) continue;
    char shown[32];
    std::snprintf(shown, sizeof shown, "%g", scale);
    fail_on_data(call, QC_FAULT_VALUE,
                 std::string(name) + "[" + std::to_string(i) + "] is " + shown +
                     ", but a scale must be finite and not negative");
  }
}

inline Int8Rows int8_rows(const qc_tensor& tensor) {
  return {static_cast<const int8_t*>(tensor.data), tensor.strides[0]};
}

class IntGemmKernel : public Kernel {
 public:
  void run(const Call& call) const final {
    const auto step = [&](Slot slot) {
      return call.tensor(slot) != nullptr && call.tensor(slot)->shape[0] > 1;
    };
    IntProduct product = planned_;
    product.tokens = static_cast<int32_t>(call.tensor(xq_)->shape[0]);
    if (product.tokens == 0 || product.rows == 0) return;
    product.x = int8_rows(*call.tensor(xq_));
    product.x_scale = call.data<const float>(x_scale_);
    product.x_zero = call.data<const int32_t>(x_zero_);
    product.x_scale_step = step(x_scale_) ? 1 : 0;
    product.x_zero_step = step(x_zero_) ? 1 : 0;
    product.bias = call.data<const void>(bias_);
    product.y = call.data<void>(y_);
    product.y_stride = call.tensor(y_)->strides[0];
    product.status = call.launch().status;
    multiply(call, product);
    // Afterwards, so that a bad scale spoils no other row, as on a GPU.
    if (on_cpu_) check_scales(call, "x_scale", product.x_scale, QC_F32, call.tensor(x_scale_)->shape[0]);
  }

 protected:
  explicit IntGemmKernel(const Planning& planning)
      : on_cpu_(planning.raw().device.type == QC_CPU),
        xq_(planning.slot("xq")),
        x_scale_(planning.slot("x_scale")),
        x_zero_(planning.slot("x_zero")),
        bias_(planning.slot("bias")),
        y_(planning.slot("y")) {
    planned_.tokens = planning.extent("M");
    planned_.rows = planning.extent("N");
    planned_.cols = planning.extent("K");
    planned_.dtype = planning.dtype("dtype");
  }

  // The product has at least one token and one row. A GPU kernel checks x_scale itself.
  virtual void multiply(const Call& call, const IntProduct& product) const = 0;

  // Only the extents and the dtype.
  [[nodiscard]] const IntProduct& planned() const { return planned_; }

 private:
  IntProduct planned_{};
  bool on_cpu_;
  Slot xq_, x_scale_, x_zero_, bias_, y_;
};

}  // namespace qc::kernels
