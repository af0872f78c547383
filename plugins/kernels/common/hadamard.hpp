// The Hadamard transform without its gain: value p becomes the sum over k of value k, negated where p & k has
// an odd number of ones.
#pragma once

#include <quixicore/sdk/numbers.hpp>

namespace qc::kernels {

// In place. `count` is a power of two, and on a GPU a constant.
template <class Value>
QC_HD void hadamard_transform(Value* values, int count) {
  QC_UNROLL
  for (int distance = 1; distance < count; distance *= 2) {
    QC_UNROLL
    for (int i = 0; i < count; ++i) {
      if ((i & distance) != 0) continue;
      const Value partner = values[i + distance];
      values[i + distance] = values[i] - partner;
      values[i] += partner;
    }
  }
}

}  // namespace qc::kernels
