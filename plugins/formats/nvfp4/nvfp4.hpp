// E2M1 codes with an E4M3 scale, and optionally one f32 scale for the whole matrix.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>

namespace qc::formats {
using namespace sdk;

struct Nvfp4 {
  static constexpr int block_length = 16;
  static constexpr int block_bytes = 9;
  static constexpr int group_length = 16;
  using Codes = Striped<1, 4, 8>;
  using Element = E2M1;
  static constexpr const char* planes[] = {"tensor_scale"};
  static constexpr float largest_unscaled = 448 * 6;

  QC_HD static Scale group(const Block& block, int /*index*/) {
    return {block.u8(0) < 0x7F ? e4m3_scale_to_float(block.u8(0)) : NAN};
  }

  QC_HD static void encode(const Source& source, BlockWriter<Nvfp4> out) {
    encode_with_e4m3_scales(source, out, [](float scale) { return E4M3::nearest(scale); });
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Nvfp4);
