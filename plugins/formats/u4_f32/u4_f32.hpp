// 4-bit integers for imported checkpoints whose scales or zero points f16 cannot hold.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct U4F32 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 24;
  static constexpr int group_length = 32;
  using Codes = Striped<8, 4, 16>;
  using Element = Integer<>;

  QC_HD static ScaleZero group(const Block& block, int /*index*/) { return {block.f32(0), block.f32(4)}; }

  QC_HD static void encode(const Source& source, BlockWriter<U4F32> out) {
    encode_with_f32_zero_point(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::U4F32);
