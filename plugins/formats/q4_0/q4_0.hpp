// ggml's Q4_0. A KV cache can hold it too.
#pragma once

#include <quixicore/sdk/ggml/rounded.hpp>

namespace qc::formats {
using namespace sdk;

struct Q4_0 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 18;
  static constexpr int group_length = 32;
  using Codes = Striped<2, 4, 16>;
  using Element = Integer<8>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Q4_0> out) {
    ggml::encode_symmetric(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q4_0);
