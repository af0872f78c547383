// A sequence of planned operations. Running it only enqueues, so a graph can capture it.
#pragma once

#include "generate/memory.hpp"

#include <utility>

namespace qc::generate {

class Program {
 public:
  explicit Program(const Memory& memory, const char* activations = "auto")
      : memory_(memory), activations_(activations) {}

  // For the layers' products of packed weights.
  [[nodiscard]] Arg activations() const { return {"activations", activations_}; }

  // Plans now, with the tensors' present shapes as bounds. The arguments are borrowed for good.
  void add(const char* operation, std::vector<Arg> args) {
    const Plan plan = memory_.registry().plan(operation, memory_.device(), args);
    workspace_bytes_ = std::max(workspace_bytes_, plan.workspace_bytes());
    if (const auto found = std::ranges::find(args, uint32_t{QC_ARG_WEIGHTS}, &Arg::kind);
        found != args.end()) {
      for (size_t i = std::exchange(last_product_, steps_.size()); i < steps_.size(); ++i)
        steps_[i].next_weights = found->value.weights;
    }
    steps_.push_back({plan, std::move(args), nullptr});
  }

  // The same, but false if no kernel supports that. A plugin need not offer every fusion.
  bool try_add(const char* operation, std::vector<Arg> args) {
    try {
      add(operation, std::move(args));
      return true;
    } catch (const Error& error) {
      if (error.status() != QC_NOT_IMPLEMENTED) throw;
      return false;
    }
  }

  // Runs along one stream can share a workspace.
  [[nodiscard]] uint64_t workspace_bytes() const { return workspace_bytes_; }

  void run(Launch launch) const {
    for (const auto& [plan, args, next_weights] : steps_) {
      launch.next_weights = next_weights;
      plan.run(args, launch);
    }
  }

 private:
  struct Step {
    Plan plan;
    std::vector<Arg> args;
    const qc_weights* next_weights;
  };

  const Memory& memory_;
  const char* activations_;
  std::vector<Step> steps_;
  size_t last_product_ = 0;
  uint64_t workspace_bytes_ = 0;
};

}  // namespace qc::generate
