// The choice among an operation's code paths, which the attribute `variant` can force.
#pragma once

#include <quixicore/sdk/plugin.hpp>

namespace qc::kernels {
using namespace sdk;

// Both phrases follow the variant's name in a sentence, and are null if they do not apply.
struct Candidate {
  std::string_view name;
  const char* obstacle = nullptr;  // It cannot run.
  const char* drawback = nullptr;  // It runs only when forced.
};

struct ChosenVariant {
  std::string name;
  std::string reason;

  void explain(Kernel& kernel) const {
    kernel.variant = name;
    kernel.reason = reason;
  }
};

// The obstacle of a variant that uses wgmma.
inline const char* unless_hopper(int compiled_arch) {
  return compiled_arch == 90 ? nullptr : "needs a Hopper GPU and a build for it";
}

// `asked` is "auto" or a name. The candidates come best first.
inline ChosenVariant choose_variant(std::string_view asked, std::initializer_list<Candidate> candidates) {
  std::string reason = asked == "auto" ? "it is the quickest here" : "the caller forced it";
  for (const Candidate& candidate : candidates) {
    if (asked != "auto" && asked != candidate.name) continue;
    const char* against =
        candidate.obstacle != nullptr || asked != "auto" ? candidate.obstacle : candidate.drawback;
    if (against == nullptr) return {std::string(candidate.name), reason};
    reason = std::string(candidate.name) + ' ' + against;
    if (asked != "auto") throw Error(QC_NOT_IMPLEMENTED, "the variant " + reason);
  }
  throw Error(QC_NOT_IMPLEMENTED, "this kernel has no variant " + std::string(asked));
}

}  // namespace qc::kernels
