// 3-bit integers with a zero point, in groups of 128, for imported checkpoints.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct U3G128 {
  static constexpr int block_length = 128;
  static constexpr int block_bytes = 52;
  static constexpr int group_length = 128;
  using Codes = BitStream<4, 3>;
  using Element = Integer<>;

  QC_HD static ScaleZero group(const Block& block, int /*index*/) { return {block.f16(0), block.f16(2)}; }

  QC_HD static void encode(const Source& source, BlockWriter<U3G128> out) {
    encode_with_zero_point(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::U3G128);
