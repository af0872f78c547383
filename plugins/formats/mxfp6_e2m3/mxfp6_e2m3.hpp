// Microscaling: E2M3 codes with a power of two for a scale.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>

namespace qc::formats {
using namespace sdk;

struct Mxfp6E2m3 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 25;
  static constexpr int group_length = 32;
  using Codes = BitStream<1, 6>;
  using Element = SmallFloat<2, 3>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {e8m0_to_float(block.u8(0))}; }

  QC_HD static void encode(const Source& source, BlockWriter<Mxfp6E2m3> out) { encode_mx(source, out); }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Mxfp6E2m3);
