// Judges an output against the reference's, as its `compare` key says.
#pragma once

#include "harness/operands.hpp"

namespace qc::harness {

struct RowLimits {
  double tolerance = 0;
  double typical = 0;  // see host::row_error
};

// Nothing when they agree, or else where and how they differ.
std::optional<std::string> compare_bits(const Operand& operand, const host::Bytes& actual,
                                        const host::Bytes& expected);
std::optional<std::string> compare_output(const Operand& operand, const host::Bytes& actual,
                                          const host::Bytes& expected, RowLimits limits);

// "y[3,17] is ..., not ..."
std::string difference(const Operand& operand, const host::Bytes& actual, const host::Bytes& expected,
                       size_t index);

std::vector<double> widen(const host::Bytes& bytes, qc_dtype dtype);

}  // namespace qc::harness
