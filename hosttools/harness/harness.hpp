// Compares a kernel with the CPU's. It knows no operation by name: the declaration says what to pass and
// how to judge it. It uses the public API only, and returns its findings.
//
// Each target runs the case in guarded memory, with poisoned outputs and a dirty workspace of exactly the
// reported size, in these trials:
//   - captured as the plan's first run, launched after the plan is destroyed, and replayed with new inputs
//   - twice on a stream, giving the same bits
//   - from two threads on two streams that share the inputs
//   - on rows with gaps, by a plan with larger bounds
//   - on views with odd strides and the least alignment
// A case with bad data has other trials: each corruption in turn, with a status word and without.
#pragma once

#include "harness/staging.hpp"

#include <functional>

namespace qc::harness {

class Harness {
 public:
  // `for_sanitizer` trades the guard bytes for allocations of the exact size. It also leaves out the second
  // run on a stream and the two streams, whose launches show a sanitizer nothing new.
  explicit Harness(const Registry& registry, bool for_sanitizer = false)
      : registry_(registry), filler_(registry), pool_(registry, for_sanitizer) {}

  // An outcome for each target. They share the inputs and the reference's results.
  std::vector<Outcome> verify(const Case& call, std::span<const Target> targets,
                              const std::function<void(const Target&)>& begin_target = {});
  Outcome verify(const Case& call, const Target& target) { return verify(call, {&target, 1}).front(); }

 private:
  Registry registry_;
  Filler filler_;
  Pool pool_;
  std::map<std::string, Declaration> declarations_;
};

}  // namespace qc::harness
