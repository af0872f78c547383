// Scratch memory for runs: one piece for each stream, and on the CPU one for each thread.
#pragma once

#include "python/native/arrays.hpp"

namespace qc::python {

struct Workspace {
  void* data = nullptr;
  uint64_t bytes = 0;
  nb::object array{};  // that owns it, on a GPU
};

// A `transient` one is the run's own, as is any that a graph captures: a graph may replay on another stream.
Workspace find_workspace(const ArrayType& library, Device device, void* stream, uint64_t bytes,
                         bool transient);

void release_workspaces();

}  // namespace qc::python
