// What a code means, and what its group does to it. Each `apply` fixes the order of rounding.
#pragma once

#include <quixicore/sdk/numbers.hpp>

namespace qc::sdk {

// The value is code - Zero.
template <int Zero = 0>
struct Integer {
  QC_HD static float value(uint32_t code) { return static_cast<float>(static_cast<int>(code) - Zero); }
};

// w = scale * value
struct Scale {
  static constexpr bool has_offset = false;
  float scale;

  [[nodiscard]] QC_HD float apply(float value) const { return scale * value; }
};

// w = scale * value + offset
struct ScaleOffset {
  static constexpr bool has_offset = true;
  float scale;
  float offset;

  [[nodiscard]] QC_HD float apply(float value) const { return scale * value + offset; }
};

// w = scale * (value - zero)
struct ScaleZero {
  static constexpr bool has_offset = true;
  float scale;
  float zero;

  [[nodiscard]] QC_HD float apply(float value) const { return scale * (value - zero); }
};

}  // namespace qc::sdk
