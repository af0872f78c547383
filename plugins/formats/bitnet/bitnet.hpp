// BitNet's ternary weights. Code 3 is reserved, and decodes as 2.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Bitnet {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 10;
  static constexpr int group_length = 32;
  using Codes = Striped<2, 2>;
  using Element = Integer<1>;
  static constexpr int used_codes = 3;
  static constexpr bool takes_token_scales = true;  // for qgemm_int on Hopper

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  // BitNet's rule takes the mean magnitude as the scale. That would shrink weights which are already
  // ternary and hold zeros, so those keep their own.
  QC_HD static void encode(const Source& source, BlockWriter<Bitnet> out) {
    if (source.search) return encode_ternary_by_search(source, out);
    const float largest = largest_magnitude<block_length>(source.values);
    float mean = 0;
    bool ternary = true;
    for (int i = 0; i < block_length; ++i) {
      const float magnitude = fabsf(source.values[i]);
      mean += magnitude / block_length;
      ternary = ternary && (magnitude == 0 || magnitude == largest);
    }
    const float scale = ternary ? largest : mean;
    out.f16(0, scale);
    write_codes(source, out,
                [&](float weight) { return TernaryLevels::nearest_code(scale == 0 ? 0 : weight / scale); });
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Bitnet);
