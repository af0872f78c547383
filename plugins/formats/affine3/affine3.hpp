// 3-bit integers with an offset, in groups of 64, as MLX makes them.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Affine3 {
  static constexpr int block_length = 64;
  static constexpr int block_bytes = 28;
  static constexpr int group_length = 64;
  using Codes = BitStream<4, 3>;
  using Element = Integer<>;

  QC_HD static ScaleOffset group(const Block& block, int /*index*/) { return {block.f16(0), block.f16(2)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Affine3> out) {
    encode_with_offset(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Affine3);
