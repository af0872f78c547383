// A model's sizes, from its GGUF metadata.
#pragma once

#include "model/model.hpp"

namespace qc::generate {

struct Architecture {
  // Refuses an architecture that the host does not know, and sizes that do not fit together.
  explicit Architecture(const model::Model& model);

  // Cosines and then sines, [positions, rotary].
  [[nodiscard]] std::vector<float> rope_table(int64_t positions) const;

  std::string name;
  int64_t layers, width, vocabulary, context;
  int64_t heads, kv_heads, head_size, rotary;
  int64_t experts, active_experts;
  int64_t end_token;  // -1 when there is none
  double eps;
  bool interleaved_rope;  // llama.cpp reorders a Llama's Q and K, so that pairs are neighbours.
  bool renormalizes_experts;

 private:
  std::vector<double> frequencies_;
  double amplitude_ = 1;
};

}  // namespace qc::generate
