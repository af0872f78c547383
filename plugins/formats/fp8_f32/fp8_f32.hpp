// E4M3 bytes for imported checkpoints whose rows or scales do not fit tiles of 128 x 128.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>

namespace qc::formats {
using namespace sdk;

struct Fp8F32 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 36;
  static constexpr int group_length = 32;
  using Codes = Striped<4, 8>;
  using Element = E4M3;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f32(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Fp8F32> out) {
    const float scale = largest_magnitude<block_length>(source.values) / E4M3::largest();
    out.f32(0, scale);
    if (scale != 0) write_codes(source, out, [&](float weight) { return E4M3::nearest(weight / scale); });
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Fp8F32);
