// A sequence of planned operations. Running it only enqueues, so a graph can capture it.
#pragma once

#include "generate/memory.hpp"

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
    steps_.push_back({plan, std::move(args)});
  }

  // Runs along one stream can share a workspace.
  [[nodiscard]] uint64_t workspace_bytes() const { return workspace_bytes_; }

  void run(const Launch& launch) const {
    for (const auto& [plan, args] : steps_) plan.run(args, launch);
  }

 private:
  struct Step {
    Plan plan;
    std::vector<Arg> args;
  };

  const Memory& memory_;
  const char* activations_;
  std::vector<Step> steps_;
  uint64_t workspace_bytes_ = 0;
};

}  // namespace qc::generate
