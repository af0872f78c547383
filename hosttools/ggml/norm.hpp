// The norm before our products. Taking it spares them a pass that rounds their input, and the residual's sum
// a launch.
#pragma once

#include "call.hpp"

namespace qc::ggml {

// rms_norm_linear reads x for each logit.
inline constexpr int64_t most_fused_logits = 512;

// RMS_NORM and the MUL by its weight, and `with_sum` the ADD before them. Empty if the nodes are not so.
std::optional<Call> norm_call(const Graph& graph, ggml_tensor* node, bool with_sum);

// Makes one call of each norm's and the product or router after it.
void fold_norms(const Graph& graph, const IsOurs& is_ours, std::vector<Call>& calls);

}  // namespace qc::ggml
