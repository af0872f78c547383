// The sizes at which operations are tried, found by the names that they declare.
#pragma once

#include "harness/declaration.hpp"

namespace qc::harness {

enum class Effort {
  smoke,  // a few small cases, for a sanitizer
  light,  // all but the costly ones, for the CPU
  full
};

// Values for all the operation's dimensions, and perhaps for integer attributes. K is a multiple of
// `block_length`, and each count of weight rows one of `block_rows`.
std::vector<Numbers> sizes_for(const Declaration& declaration, Effort effort, int64_t block_rows,
                               int64_t block_length);

}  // namespace qc::harness
