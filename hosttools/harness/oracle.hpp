// Inputs for a case, and what the CPU reference makes of them.
#pragma once

#include "harness/marks.hpp"

#include <array>

namespace qc::harness {

// The reference's outputs start unlike the target's, so a byte that both leave unwritten differs. As a
// float this is large but finite.
inline constexpr uint8_t reference_poison = 0x7B;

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

  // An output with those elements set as wanted.
  [[nodiscard]] host::Bytes without_near_ties(size_t operand, host::Bytes actual,
                                              const host::Bytes& wanted) const;
};

struct Oracle {
  std::array<Round, 2> rounds;
  std::vector<double> typical;  // for each operand; see host::row_error
  std::vector<Spoilt> spoilt;   // of the first round, in a case with bad data
};

Plan plan_reference(const Registry& registry, const Declaration& declaration, const Case& call);

// Throws when the reference fails, writes where it should not, or hides bad data.
Oracle consult_reference(const Setup& setup, Filler& filler);

}  // namespace qc::harness
