// Descriptions as JSON. Each is built when first asked for, and kept by its handle.
#pragma once

#include "handles.hpp"

namespace qc::core {

const std::string& describe(const qc_registry& registry, qc_subject subject, const char* name);
const std::string& describe(const qc_plan& plan);

}  // namespace qc::core
