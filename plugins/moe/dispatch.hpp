// The half that all products by ids share: bringing each token's row to its experts, in blocks.
#pragma once

#include <kernels/common/sub_plan.hpp>

namespace qc::moe {
using namespace kernels;

struct Sizes {
  int64_t tokens, k, experts;
  int block;  // rows that share an expert

  [[nodiscard]] int64_t assignments() const { return tokens * k; }
  [[nodiscard]] int64_t listed() const {
    return round_up<int64_t>(assignments() + experts * (block - 1), block);
  }

  // Fewer than are listed, when some experts must be idle.
  [[nodiscard]] int64_t rows() const {
    return (assignments() + smaller(experts, assignments()) * (block - 1)) / block * block;
  }
};

// The shared experts count among both.
inline Sizes planned_sizes(const Planning& planning) {
  const bool may_share = std::string_view(planning.raw().operation) == "moe_layer";
  const int64_t shared = may_share ? planning.extent("shared") : 0;
  return {planning.extent("T"), planning.extent("k") + shared, planning.extent("E") + shared, 1};
}

// The dtype of the values between the steps.
inline qc_dtype between_dtype(const Planning& planning) {
  return planning.text("activations") == "bf16" ? QC_BF16 : planning.dtype("dtype");
}

// Cuts the tensors between the steps from the workspace. With none, it only counts their bytes.
class Scratch {
 public:
  Scratch(void* workspace, Device device) : base_(static_cast<char*>(workspace)), device_(device) {}

  Tensor take(qc_dtype dtype, std::initializer_list<int64_t> shape);
  [[nodiscard]] uint64_t bytes() const { return bytes_; }

 private:
  char* base_;
  Device device_;
  uint64_t bytes_ = 0;
};

// Serves runs of up to some number of tokens. Each row of x goes to `rows_serve` choices: k, or 1.
class Dispatch {
 public:
  // What the grouped products take, and what undoes the order.
  struct Rows {
    Tensor xs, block_expert;
    Tensor sorted, inverse;  // Unused with blocks of 1.
  };

  // One for each size of block, the last of which reaches the plan's bound. The first leaves that many tokens
  // unsorted, unless it is 0.
  static std::vector<Dispatch> plan_all(const Planning& planning, int64_t rows_serve,
                                        int64_t unsorted_tokens);

  [[nodiscard]] const Sizes& bounds() const { return bounds_; }
  [[nodiscard]] Sizes sizes(int64_t tokens) const {
    return {tokens, bounds_.k, bounds_.experts, bounds_.block};
  }
  // Each choice is then a block. run() serves one such token, whose row stands for all of them.
  [[nodiscard]] bool keeps_order() const { return bounds_.block == 1; }

  // The dtype of the values between the steps, and that of the rows that the first product gets.
  [[nodiscard]] qc_dtype between_dtype() const { return between_dtype_; }
  [[nodiscard]] qc_dtype rows_dtype() const { return keeps_order() ? x_dtype_ : between_dtype_; }

  [[nodiscard]] Rows take_rows(Scratch& scratch, int64_t tokens) const;
  // It gets the call's workspace from `offset` on.
  void run(const Call& call, uint64_t offset, const qc_tensor& x, const qc_tensor& ids, Rows& rows) const;

 private:
  Dispatch(const Planning& planning, const Sizes& bounds, int64_t rows_serve);

  Sizes bounds_;
  int64_t cols_;
  qc_dtype x_dtype_, between_dtype_;
  SubPlan align_, gather_;
};

// A kernel made of Steps for each size of block. Steps(planning, dispatch) has workspace_bytes() and
// run(call).
template <class Steps>
class ByBlockSize : public Kernel {
 public:
  explicit ByBlockSize(const Planning& planning) : tokens_(planning.slot("T")) {
    for (const Dispatch& dispatch :
         Dispatch::plan_all(planning, Steps::rows_serve(planning), Steps::unsorted_tokens(planning))) {
      steps_.emplace_back(dispatch.bounds().tokens, Steps(planning, dispatch));
      workspace_bytes = larger(workspace_bytes, steps_.back().second.workspace_bytes());
      variant = "blocks of " + std::to_string(dispatch.bounds().block);
    }
    reason = "that many rows suit the most tokens; a run of fewer takes smaller blocks";
  }

  void run(const Call& call) const override {
    const int64_t tokens = call.integer(tokens_);
    if (tokens == 0) return;
    std::ranges::find_if(steps_, [&](const auto& some) {
      return some.first >= tokens;
    })->second.run(call, tokens);
  }

 private:
  Slot tokens_;
  std::vector<std::pair<int64_t, Steps>> steps_;  // by their most tokens
};

}  // namespace qc::moe
