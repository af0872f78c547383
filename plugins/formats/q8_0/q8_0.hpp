// ggml's Q8_0. A KV cache can hold it too.
#pragma once

#include <quixicore/sdk/ggml/rounded.hpp>

namespace qc::formats {
using namespace sdk;

struct Q8_0 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 34;
  static constexpr int group_length = 32;
  using Codes = TwosComplement<Striped<2, 8>>;
  using Element = Integer<128>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Q8_0> out) {
    if (source.search) return encode_with_scale(source, out);
    const float scale = largest_magnitude<block_length>(source.values) / 127;
    const float inverse = inverse_or_zero(scale);
    out.f16(0, scale);
    write_codes(source, out, [&](float weight) { return round_away(weight * inverse) + 128; });
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q8_0);
