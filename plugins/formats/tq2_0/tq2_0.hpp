// ggml's TQ2_0. Code 3 decodes as 2, though no encoder writes it.
#pragma once

#include <quixicore/sdk/ggml/rounded.hpp>

namespace qc::formats {
using namespace sdk;

struct TQ2_0 {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 66;
  static constexpr int group_length = 256;
  using Codes = Striped<0, 2, 32>;
  using Element = Integer<1>;
  static constexpr int used_codes = 3;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(64)}; }

  QC_HD static void encode(const Source& source, BlockWriter<TQ2_0> out) {
    ggml::encode_ternary(source, out, 64);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::TQ2_0);
