#pragma once

#include <functional>
#include <string>

namespace qc::cli {

struct ChildResult {
  enum End : uint8_t { kReturned, kThrew, kDied };

  End end = kDied;
  std::string text;  // What the work returned, what it threw, or how it died.
};

// Both run the work in a forked process, so that a crash or a hang cannot take this one down. Call them only
// while this process has one thread and has not touched a GPU.
ChildResult run_in_child(const std::function<std::string()>& work, unsigned seconds);

using Notify = std::function<void(const std::string& note)>;

// The work's notes are heard here as they come, and each gives it `seconds` more. Returns how the child
// died, or nothing if the work ended.
std::string watch_child(const std::function<void(const Notify&)>& work, unsigned seconds, const Notify& hear);

}  // namespace qc::cli
