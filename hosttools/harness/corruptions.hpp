// The ways in which a case's inputs are spoilt, one element at a time, as their declarations suggest.
#pragma once

#include "harness/operands.hpp"

namespace qc::harness {

struct Corruption {
  enum class Kind {
    forbidden,  // If it changes the outputs, the kernel reports a fault.
    nan,        // It shows in what it changes, with a fault or without.
    doubtful,   // It may be valid, as -1 for padding is.
    skip,       // It is valid, and leaves some outputs as they are.
    dropped     // As forbidden, but only the fault shows it: what reads the unwritten place cannot know.
  };

  Kind kind;
  size_t operand;
  size_t element;
  double value;

  [[nodiscard]] Operands applied_to(Operands operands) const;
  // "ids[3] = -1"
  [[nodiscard]] std::string describe(const Operands& operands) const;
};

// The operands are filled.
std::vector<Corruption> corruptions(const Declaration& declaration, const Case& call,
                                    const Operands& operands);

}  // namespace qc::harness
