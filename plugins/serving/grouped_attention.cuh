// Quicker ways to decode some packed caches.
#pragma once

#include <optional>

#include "decoding.cuh"

namespace qc::serving {

// For the caches that `serves`.
struct Shortcut {
  Decoding decoding;
  bool (*serves)(const AttentionProblem&);
};

// For Hopper and later.
std::optional<Shortcut> q4_0_shortcut(const Planning& planning, const AttentionProblem& planned);

}  // namespace qc::serving
