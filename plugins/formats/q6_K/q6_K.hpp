// ggml's Q6_K: 16 groups, each with a signed 8-bit multiple of the block's scale.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Q6_K {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 210;
  static constexpr int group_length = 16;
  using Codes = Joined<Striped<0, 4, 64>, Striped<128, 2, 32>>;
  using Element = Integer<32>;

  QC_HD static Scale group(const Block& block, int index) {
    return {block.f16(208) * static_cast<float>(block.i8(192 + index))};
  }

  QC_HD static void encode(const Source& source, BlockWriter<Q6_K> out) {
    out.f16(208, fit_multiples<Q6_K, 128>(source,
                                          [&](int index, int multiple) { out.u8(192 + index, multiple); }));
    write_nearest_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q6_K);
