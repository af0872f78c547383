#pragma once

#include "checkpoint_api/handles.hpp"

namespace qc::checkpoint_api {

// Checks the request, describes the result and places its parts in the memory.
std::unique_ptr<qc_parameter> create_parameter(const qc_checkpoint& checkpoint,
                                               const qc_parameter_request& request);

// After a failure the descriptors have no data.
void load_parameter(qc_parameter& parameter, void* memory, uint64_t bytes, const qc_launch& launch);

}  // namespace qc::checkpoint_api
