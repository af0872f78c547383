#pragma once

#include <quixicore/sdk/numbers.hpp>

#include <bit>

namespace qc::kernels {
using namespace sdk;

// Divides numbers from 0 to 2^31 - 1 in two instructions.
class Divisor {
 public:
  Divisor() : Divisor(1) {}
  explicit Divisor(uint32_t by)
      : shift_(31 + std::bit_width(by - 1)),
        multiplier_(static_cast<uint32_t>(((uint64_t{1} << shift_) - 1) / by + 1)) {}

  [[nodiscard]] QC_HD int quotient(int number) const {
    return static_cast<int>(uint64_t{multiplier_} * static_cast<uint32_t>(number) >> shift_);
  }

 private:
  uint32_t shift_, multiplier_;
};

}  // namespace qc::kernels
