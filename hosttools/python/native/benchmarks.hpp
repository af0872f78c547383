// The timing method and the result format of `quixi bench`, for the benchmarks that are in Python.
#pragma once

#include <nanobind/nanobind.h>

namespace qc::python {

void bind_benchmarks(nanobind::module_& module);

}  // namespace qc::python
