// The norm before our products. Taking it spares them a pass that rounds their input, and the residual's sum
// a launch.
#pragma once

#include "call.hpp"

namespace qc::ggml {

// RMS_NORM and the MUL by its weight, and `with_sum` the ADD before them. Empty if the nodes are not so.
std::optional<Call> norm_call(const Graph& graph, ggml_tensor* node, bool with_sum);

}  // namespace qc::ggml
