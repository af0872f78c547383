// Inputs for a case, and what the CPU reference makes of them.
#pragma once

#include "harness/staging.hpp"

#include <array>

namespace qc::harness {

struct Setup {
  const Registry& registry;
  const Declaration& declaration;
  const Case& call;
  Pool& pool;
};

struct Round {
  Operands operands;
  Results expected;
  // For each operand, the elements that rounding may decide: indices chosen among scores that nearly tie.
  std::vector<std::set<size_t>> near_ties;

  // An output with those elements set as expected.
  [[nodiscard]] host::Bytes without_near_ties(size_t operand, host::Bytes actual) const;
};

struct Oracle {
  std::array<Round, 2> rounds;
  std::vector<double> typical;  // for each operand; see host::row_error
};

Plan plan_reference(const Registry& registry, const Declaration& declaration, const Case& call);

// Throws when the reference fails, or writes where it should not.
Oracle consult_reference(const Setup& setup, Filler& filler);

}  // namespace qc::harness
