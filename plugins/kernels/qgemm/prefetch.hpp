// Which of the next product's weights a product brings into L2, so that memory is busy in the pause between
// them.
#pragma once

#include <kernels/qgemm/heuristics/constants.hpp>
#include <kernels/qgemm/problem.hpp>

namespace qc::kernels {

// The runs are spread evenly. So the next product reads from L2 and from memory at once, whatever its launch
// shape.
struct Prefetch {
  static constexpr int run_bytes = 4096;

  const uint8_t* data = nullptr;
  int64_t expert_bytes = 0;  // If it is not 0, they are of the experts that this product's tokens chose.
  int32_t experts = 0;
  int32_t runs = 0, runs_per_expert = 0;
  int32_t period = 0;  // in bytes

  Prefetch() = default;
  Prefetch(const qc_weights* next, const Problem& problem) {
    if (next == nullptr || next->experts < 1 ||
        (reinterpret_cast<uintptr_t>(next->data) | next->bytes / next->experts) % 16 != 0)
      return;
    const bool is_stack = next->experts > 1;
    if (is_stack && (problem.block_expert == nullptr || problem.block_tokens != 1)) return;
    if (!is_stack && next->bytes < least_prefetched_weights) return;
    const bool is_brief =
        problem.block_expert == nullptr && problem.matrices[0].w.expert_bytes < brief_product_bytes;
    const int64_t most_bytes = is_brief ? prefetched_by_brief_product : prefetched_bytes;
    const auto bytes = static_cast<int64_t>(next->bytes) / next->experts;
    const int32_t chosen = is_stack ? problem.tokens : 1;
    runs_per_expert = static_cast<int32_t>(smaller(bytes, most_bytes / chosen) / run_bytes);
    if (runs_per_expert == 0) return;
    data = static_cast<const uint8_t*>(next->data);
    expert_bytes = is_stack ? bytes : 0;
    experts = static_cast<int32_t>(next->experts);
    runs = chosen * runs_per_expert;
    period = static_cast<int32_t>(smaller<int64_t>(bytes / runs_per_expert, 1 << 30) / 16 * 16);
  }
};

}  // namespace qc::kernels
