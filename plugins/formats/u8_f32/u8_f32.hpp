// 8-bit integers for imported checkpoints that have zero points, or scales that f16 cannot hold.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct U8F32 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 40;
  static constexpr int group_length = 32;
  using Codes = Striped<8, 8>;
  using Element = Integer<>;

  QC_HD static ScaleZero group(const Block& block, int /*index*/) { return {block.f32(0), block.f32(4)}; }

  QC_HD static void encode(const Source& source, BlockWriter<U8F32> out) {
    encode_with_f32_zero_point(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::U8F32);
