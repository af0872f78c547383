#pragma once

#include <functional>
#include <string>

namespace qc::cli {

struct ChildResult {
  enum End : uint8_t { kReturned, kThrew, kDied };

  End end = kDied;
  std::string text;  // What the work returned, what it threw, or how it died.
};

// Runs the work in a forked process, so that a crash or a hang cannot take this one down. Call it only
// while this process has one thread and has not touched a GPU.
ChildResult run_in_child(const std::function<std::string()>& work, unsigned seconds);

}  // namespace qc::cli
