#pragma once

#include <nanobind/nanobind.h>

namespace qc::python {

// Adds Model and Recipe.
void bind_checkpoints(nanobind::module_& module);

}  // namespace qc::python
