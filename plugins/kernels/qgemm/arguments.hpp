// Turns a call of any of the matmul operations into a Problem, for the kernels of both devices.
#pragma once

#include <kernels/common/sub_plan.hpp>
#include <kernels/format/code.hpp>
#include <kernels/qgemm/problem.hpp>

#include <optional>

#include <kernels/qgemm/heuristics/choice.hpp>

namespace qc::kernels {

class GemmKernel : public Kernel {
 public:
  void run(const Call& call) const final;

 protected:
  explicit GemmKernel(const Planning& planning);

  // The problem has at least one token and one row. `perm` may be null.
  virtual void multiply(const Call& call, Problem& problem, const int32_t* perm) const = 0;

  [[nodiscard]] const GemmRequest& request() const { return request_; }
  [[nodiscard]] qc_dtype dtype() const { return fixed_.x_dtype; }
  [[nodiscard]] bool rounds_to_bf16() const { return rounds_to_bf16_; }  // x, which is in another dtype
  [[nodiscard]] int32_t top_k() const { return top_k_; }                 // 0 unless the operation selects
  [[nodiscard]] Selected selected(const Call& call) const;

  // Sets aside part of the workspace, and returns its offset.
  uint64_t reserve(uint64_t bytes);

  template <class T>
  static T* workspace(const Call& call, uint64_t offset) {
    return reinterpret_cast<T*>(static_cast<char*>(call.launch().workspace) + offset);
  }

 private:
  struct MatrixSlots {
    Slot w, bias, y;
    // Set when the weights are in another plugin's format.
    std::optional<SubPlan> delegate;
  };

  struct SelectionSlots {
    Slot temperature, seed, offset, index, score;
  };

  void plan_dtypes(const Planning& planning);
  void plan_gate_and_up(const Planning& planning);
  void plan_matrices(const Planning& planning);
  void plan_selection(const Planning& planning);
  void run_delegate(const Call& call, const MatrixSlots& slots) const;
  [[nodiscard]] Selection selection(const Call& call) const;

  GemmRequest request_{};
  Problem fixed_{};  // what every run shares
  bool rounds_to_bf16_ = false;
  int32_t top_k_ = 0;
  uint64_t reserved_ = 0;
  Slot x_;
  std::optional<Slot> perm_, residual_, block_expert_;
  std::vector<MatrixSlots> matrices_;
  SelectionSlots selection_;
};

}  // namespace qc::kernels
