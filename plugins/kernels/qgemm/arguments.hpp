// Turns a call of any of the matmul operations into a Problem, for the kernels of both devices.
#pragma once

#include <kernels/format/code.hpp>
#include <kernels/qgemm/epilogue/weighted_sum.hpp>
#include <kernels/qgemm/int8_outliers.hpp>
#include <kernels/qgemm/prologue_step.hpp>

#include <optional>

#include <kernels/qgemm/heuristics/choice.hpp>

namespace qc::kernels {

// What only some of the operations have.
struct Extras {
  const int32_t* perm = nullptr;
  Prologue prologue{};
  WeightedSum sum{};
};

class GemmKernel : public Kernel {
 public:
  void run(const Call& call) const final;

 protected:
  explicit GemmKernel(const Planning& planning);

  // The problem has at least one token and one row.
  virtual void multiply(const Call& call, Problem& problem, const Extras& extras) const = 0;
  // Whether multiply() would. If not, it gets an x to which that is done already.
  [[nodiscard]] virtual bool applies_prologue(const Problem& /*problem*/, const Extras& /*extras*/) const {
    return false;
  }

  [[nodiscard]] const GemmRequest& request() const { return request_; }
  [[nodiscard]] qc_dtype dtype() const { return fixed_.x_dtype; }
  [[nodiscard]] bool rounds_to_bf16() const { return rounds_to_bf16_; }  // x, which is in another dtype
  [[nodiscard]] int32_t top_k() const { return top_k_; }                 // 0 unless the operation selects
  [[nodiscard]] Selected selected(const Call& call) const;
  [[nodiscard]] bool is_by_choices() const { return choices_ > 0; }
  [[nodiscard]] bool has_outliers(const Problem& problem) const {
    return request_.may_have_outliers() && problem.tokens >= sampled_tokens;
  }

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
    std::optional<SubPlan> delegate = {};
    SubPlan norming_delegate = {};  // for when this product applies the norm itself
  };

  struct SelectionSlots {
    Slot temperature, seed, offset, index, score;
  };

  struct ChoiceSlots {
    Slot weights, expert_scale;
  };

  void plan_prologue(const Planning& planning);
  void plan_choices(const Planning& planning);
  void plan_dtypes(const Planning& planning);
  void plan_gate_and_up(const Planning& planning);
  void plan_matrices(const Planning& planning);
  void plan_selection(const Planning& planning);
  void add_matrices(const Call& call, Problem& problem) const;
  void run_delegate(const Call& call, const MatrixSlots& slots, const qc_tensor& x,
                    bool applies_prologue) const;
  [[nodiscard]] Selection selection(const Call& call) const;

  GemmRequest request_{};
  Problem fixed_{};  // what every run shares
  bool rounds_to_bf16_ = false;
  int32_t top_k_ = 0;
  uint64_t reserved_ = 0;
  Slot x_;
  std::optional<Slot> perm_, residual_, block_expert_;
  std::optional<PrologueStep> prologue_;
  uint64_t normed_bytes_ = 0;
  int32_t choices_ = 0;  // of each token, if the experts are given by ids
  qc_dtype sum_dtype_ = QC_F32;
  ChoiceSlots sum_;
  std::vector<MatrixSlots> matrices_;
  SelectionSlots selection_;
};

}  // namespace qc::kernels
