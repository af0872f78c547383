// Making and running plans. Each function throws an Error whose message starts with the operation.
#pragma once

#include "handles.hpp"

namespace qc::core {

std::unique_ptr<qc_plan> create_plan(const qc_registry& registry, const qc_plan_request& request);

// qc_host.argument.
void ask_about(const qc_planning& planning, const char* name, uint32_t* slot, qc_arg* planned);

void describe_tensor(const qc_plan& plan, const std::string& name, qc_tensor& tensor);

void run(const qc_plan& plan, const qc_arg* args, uint64_t arg_count, const qc_launch* launch);

}  // namespace qc::core
