#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

namespace qc::python {

// Adds Model and Recipe.
// Paths cross as bytes, since they need not be UTF-8.
std::vector<std::string> paths_of(const std::vector<nanobind::bytes>& paths);

void bind_checkpoints(nanobind::module_& module);

}  // namespace qc::python
