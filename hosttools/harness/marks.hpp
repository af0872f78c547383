// Whether bad data shows in the outputs, as docs/bad-data.md says that it must.
#pragma once

#include "harness/corruptions.hpp"
#include "harness/staging.hpp"

namespace qc::harness {

// What the reference made of one corruption.
struct Spoilt {
  Corruption corruption;
  Results results;
  uint32_t faults = 0;
};

// Nothing if the results keep the rules. `clean` are those of the operands as they are.
std::optional<std::string> broken_rule(const Operands& operands, const Results& clean, const Spoilt& spoilt);

// Checks that an output has the reference's marks, and takes them out of both, so that the rest can be
// compared as usual. With `may_spread`, NaN may also stand where the reference has a number.
std::optional<std::string> remove_marks(const Operand& operand, const host::Bytes& clean, bool may_spread,
                                        host::Bytes& actual, host::Bytes& expected);

}  // namespace qc::harness
