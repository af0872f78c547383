// The first half of planning: from a request's arguments to the values that kernels are chosen by.
#pragma once

#include "arguments.hpp"
#include "handles.hpp"

namespace qc::core {

// Throws when the request is wrong; `settings` then holds what was learned before that.
void settle(const registry::Index& index, const qc_plan_request& request, Settings& settings);

// Whether a kernel must have asked about an attribute to be given this value.
bool is_unusual(const Settings& settings, size_t slot, const qc_arg& value);

}  // namespace qc::core
