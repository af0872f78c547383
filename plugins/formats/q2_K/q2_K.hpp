// ggml's Q2_K: 16 groups, each with 4-bit multiples of the block's scale and of its minimum.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Q2_K {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 84;
  static constexpr int group_length = 16;
  using Codes = Striped<16, 2, 32>;
  using Element = Integer<>;

  QC_HD static ScaleOffset group(const Block& block, int index) {
    const uint32_t multiples = block.u8(index);
    const uint32_t halves = block.u32(80);
    return {f16_to_float(halves) * field_as_float<0, 4>(multiples),
            -(f16_to_float(halves >> 16) * field_as_float<4, 4>(multiples))};
  }

  QC_HD static void encode(const Source& source, BlockWriter<Q2_K> out) {
    const ScaleAndMinimum unit = fit_affine_multiples<Q2_K, 15>(
        source, [&](int index, uint32_t scale, uint32_t minimum) { out.u8(index, scale | minimum << 4); });
    out.f16(80, unit.scale);
    out.f16(82, unit.minimum);
    write_nearest_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q2_K);
