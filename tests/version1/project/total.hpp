#pragma once

#include <quixicore/sdk/activations.hpp>
#include <quixicore/sdk/plugin.hpp>

struct Terms {
  const void* x;
  qc_dtype dtype;
  int64_t count;
  qc::sdk::Activation activation;

  QC_HD float operator[](int64_t i) const {
    const float value = activation(qc::sdk::load_float(x, dtype, i));
    return value * value;
  }
};

struct TotalKernel : qc::sdk::Kernel {
  qc::sdk::Slot x, total, count;
  qc_dtype dtype;

  explicit TotalKernel(const qc::sdk::Planning& planning)
      : x(planning.slot("x")),
        total(planning.slot("total")),
        count(planning.slot("N")),
        dtype(planning.dtype("dtype")) {
    workspace_bytes = planning.extent("N") * sizeof(float);
    variant = "kept";
  }

  [[nodiscard]] Terms terms(const qc::sdk::Call& call) const {
    return {call.tensor(x)->data, dtype, call.integer(count), qc::sdk::Activation::swish()};
  }
};

void add_cuda_total(qc::sdk::Plugin& plugin);
