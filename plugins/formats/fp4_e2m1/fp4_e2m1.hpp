// E2M1 codes with an f16 scale.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>

namespace qc::formats {
using namespace sdk;

struct Fp4E2m1 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 18;
  static constexpr int group_length = 32;
  using Codes = Striped<2, 4, 16>;
  using Element = E2M1;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Fp4E2m1> out) { encode_floats(source, out); }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Fp4E2m1);
