// The norm or the gate that a product may be asked to apply to x. Where its own kernels cannot, rms_norm or
// glu does it first.
#pragma once

#include <kernels/common/activation_names.hpp>
#include <kernels/common/sub_plan.hpp>
#include <kernels/qgemm/problem.hpp>

#include <optional>

namespace qc::kernels {

inline Rows rows_of(const qc_tensor* tensor) {
  if (tensor == nullptr) return {};
  return {tensor->data, tensor->rank == 2 ? tensor->strides[0] : 0};
}

class PrologueStep {
 public:
  static PrologueStep norm(const Planning& planning, qc_dtype normed_dtype) {
    PrologueStep step(normed_dtype);
    step.weight = planning.slot("norm_weight");
    step.residual = planning.slot("x_residual");
    step.sum_ = planning.slot("x_sum");
    step.fixed_.eps = static_cast<float>(planning.real("eps"));
    step.fixed_.weight_offset = static_cast<float>(planning.real("norm_weight_offset"));
    step.apart_ = {
        planning,
        "rms_norm",
        {planning.value("dtype"), dtype_arg("y_dtype", normed_dtype), renamed(planning.value("K"), "D"),
         planning.value("eps"), renamed(planning.value("norm_weight_offset"), "weight_offset")}};
    return step;
  }

  static PrologueStep gate(const Planning& planning) {
    PrologueStep step(planning.dtype("dtype"));
    step.up_ = planning.slot("x_up");
    step.fixed_.gate = activation_named(planning.text("gate"));
    step.apart_ = {planning, "glu", {planning.value("dtype"), renamed(planning.value("gate"), "mode")}};
    return step;
  }

  [[nodiscard]] Prologue of(const Call& call) const {
    Prologue prologue = fixed_;
    if (up_) {
      prologue.up = rows_of(call.tensor(*up_));
    } else {
      prologue.weight = call.data<void>(weight);
      prologue.residual = rows_of(call.tensor(residual));
      prologue.sum = rows_of(call.tensor(sum_));
    }
    return prologue;
  }

  // The result is at the start of the workspace.
  [[nodiscard]] Tensor run(const Call& call, const qc_tensor& x) const {
    const Tensor y(call.launch().workspace, dtype, {x.shape[0], x.shape[1]}, x.device);
    if (up_) {
      apart_.run(call, 0, {{"a", x}, renamed(call[*up_], "b"), {"y", y}});
    } else {
      apart_.run(call, 0,
                 {{"x", x},
                  renamed(call[weight], "weight"),
                  renamed(call[residual], "residual"),
                  renamed(call[sum_], "residual_out"),
                  {"y", y}});
    }
    return y;
  }

  Slot weight, residual;  // of a norm
  qc_dtype dtype;         // of the result

 private:
  explicit PrologueStep(qc_dtype result) : dtype(result) {}

  Slot sum_;
  std::optional<Slot> up_;
  Prologue fixed_{};
  SubPlan apart_;
};

}  // namespace qc::kernels
