// Attention for many queries a sequence, over a cache in any format.
#pragma once

#include <functional>

#include "problems.hpp"

namespace qc::serving {

using Prefill = std::function<void(const Call&, const AttentionProblem&)>;

// Sets the kernel's variant and reason.
Prefill plan_prefill(const Planning& planning, const AttentionProblem& planned, Kernel& kernel);

}  // namespace qc::serving
