// 2-bit integers with a zero point, in groups of 32, for imported checkpoints.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct U2G32 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 12;
  static constexpr int group_length = 32;
  using Codes = Striped<4, 2>;
  using Element = Integer<>;

  QC_HD static ScaleZero group(const Block& block, int /*index*/) { return {block.f16(0), block.f16(2)}; }

  QC_HD static void encode(const Source& source, BlockWriter<U2G32> out) {
    encode_with_zero_point(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::U2G32);
