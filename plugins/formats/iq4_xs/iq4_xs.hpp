// ggml's IQ4_XS: 8 groups, each with a signed 6-bit multiple of the block's scale.
#pragma once

#include <quixicore/sdk/encode.hpp>
#include <quixicore/sdk/ggml/iq4_table.hpp>

namespace qc::formats {
using namespace sdk;

struct IQ4_XS {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 136;
  static constexpr int group_length = 32;
  using Codes = Striped<8, 4, 16>;
  using Element = Table<ggml::iq4_values>;

  using Low = Striped<4, 4>;
  using High = Striped<2, 2>;

  QC_HD static Scale group(const Block& block, int index) {
    return {block.f16(0) * Integer<32>::value(block.entry<Low>(index) + 16 * block.entry<High>(index))};
  }

  QC_HD static void encode(const Source& source, BlockWriter<IQ4_XS> out) {
    out.f16(0, fit_multiples<IQ4_XS, 32>(source, [&](int index, int multiple) {
              Joined<Low, High>::put(out.bytes, index, multiple + 32);
            }));
    write_nearest_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::IQ4_XS);
