// 4-bit integers with a fractional zero point, in groups of 64, as HQQ makes them.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Hqq {
  static constexpr int block_length = 64;
  static constexpr int block_bytes = 36;
  static constexpr int group_length = 64;
  using Codes = Striped<4, 4, 32>;
  using Element = Integer<>;

  QC_HD static ScaleZero group(const Block& block, int /*index*/) { return {block.f16(0), block.f16(2)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Hqq> out) {
    encode_with_zero_point(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Hqq);
