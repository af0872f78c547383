// What tells one ggml from another. ggml itself checks only a number that rarely changes, and we use its
// private structs. The build notes these facts, and the back end compares them when it is loaded.
#pragma once

#include <ggml.h>

#include <string>

namespace qc::ggml {

extern const char* const facts_when_built;  // a line for each

// Stops when `holds` is false, since another ggml may have fewer operations.
template <class Holds>
bool all_facts(Holds holds) {
  const std::string commit = ggml_commit();  // Git calls a tree dirty when it has only been copied.
  if (!holds(std::string(ggml_version()) + " (" + commit.substr(0, commit.find("-dirty")) + ")"))
    return false;
  if (!holds(std::to_string(ggml_tensor_overhead()))) return false;
  for (int operation = 0; operation < GGML_OP_COUNT; ++operation) {
    if (!holds(ggml_op_name(static_cast<ggml_op>(operation)))) return false;
  }
  return true;
}

}  // namespace qc::ggml
