// A model's sizes, from its GGUF metadata.
#pragma once

#include "model/architecture.hpp"

namespace qc::generate {

struct Architecture {
  // Refuses an architecture that this host does not run.
  explicit Architecture(const model::Model& model);

  // Cosines and then sines, [positions, rotary].
  [[nodiscard]] std::vector<float> rope_table(int64_t positions) const;

  model::Architecture described;
  int64_t layers, width, vocabulary, context;
  int64_t heads, kv_heads, head_size, rotary;
  int64_t experts, active_experts;
  double eps = 0;
  std::set<int64_t> end_tokens;
};

}  // namespace qc::generate
