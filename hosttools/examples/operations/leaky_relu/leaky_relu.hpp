// What the kernels of both devices share.
#pragma once

#include <quixicore/sdk/numbers.hpp>
#include <quixicore/sdk/plugin.hpp>

// One call, as plain values.
struct LeakyRelu {
  const void* x;
  void* y;
  qc_dtype dtype;
  int64_t count;
  float slope;

  QC_HD void operator()(int64_t i) const {
    const float value = qc::sdk::load_float(x, dtype, i);
    qc::sdk::store_float(y, dtype, i, value > 0 ? value : slope * value);
  }
};

class LeakyReluKernel : public qc::sdk::Kernel {
 public:
  explicit LeakyReluKernel(const qc::sdk::Planning& planning)
      : x_(planning.slot("x")),
        y_(planning.slot("y")),
        slope_(planning.slot("slope")),
        dtype_(planning.dtype("dtype")) {}

 protected:
  [[nodiscard]] LeakyRelu read(const qc::sdk::Call& call) const {
    return {call.data<void>(x_), call.data<void>(y_), dtype_, call.tensor(x_)->shape[0],
            static_cast<float>(call.real(slope_))};
  }

 private:
  qc::sdk::Slot x_, y_, slope_;
  qc_dtype dtype_;
};

void add_cuda_kernel(qc::sdk::Plugin& plugin);
