// ggml's Q3_K: 16 groups, each with a signed 6-bit multiple of the block's scale.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Q3_K {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 110;
  static constexpr int group_length = 16;
  using Codes = Joined<Striped<32, 2, 32>, Striped<0, 1, 32>>;
  using Element = Integer<4>;

  using Low = Striped<96, 4, 8>;
  using High = Striped<104, 2, 4>;

  QC_HD static Scale group(const Block& block, int index) {
    return {block.f16(108) * Integer<32>::value(block.entry<Low>(index) + 16 * block.entry<High>(index))};
  }

  QC_HD static void encode(const Source& source, BlockWriter<Q3_K> out) {
    out.f16(108, fit_multiples<Q3_K, 32>(source, [&](int index, int multiple) {
              Joined<Low, High>::put(out.bytes, index, multiple + 32);
            }));
    write_nearest_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q3_K);
