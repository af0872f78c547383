// Symmetric 4-bit integers in groups of 128, as GPTQ makes them.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct U4B8 {
  static constexpr int block_length = 128;
  static constexpr int block_bytes = 66;
  static constexpr int group_length = 128;
  using Codes = Striped<2, 4, 64>;
  using Element = Integer<8>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<U4B8> out) { encode_with_scale(source, out); }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::U4B8);
