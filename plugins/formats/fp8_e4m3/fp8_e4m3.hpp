// E4M3 bytes with an f16 scale. A KV cache can hold it too.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>

namespace qc::formats {
using namespace sdk;

struct Fp8E4m3 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 34;
  static constexpr int group_length = 32;
  using Codes = Striped<2, 8>;
  using Element = E4M3;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Fp8E4m3> out) { encode_floats(source, out); }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Fp8E4m3);
