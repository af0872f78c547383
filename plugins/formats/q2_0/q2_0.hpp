// ggml's Q2_0. Code 3 decodes as 2, though no encoder writes it.
#pragma once

#include <quixicore/sdk/ggml/rounded.hpp>

namespace qc::formats {
using namespace sdk;

struct Q2_0 {
  static constexpr int block_length = 64;
  static constexpr int block_bytes = 18;
  static constexpr int group_length = 64;
  using Codes = Striped<2, 2>;
  using Element = Integer<1>;
  static constexpr int used_codes = 3;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Q2_0> out) {
    ggml::encode_ternary(source, out, 0);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q2_0);
