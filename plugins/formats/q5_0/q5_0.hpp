// ggml's Q5_0.
#pragma once

#include <quixicore/sdk/ggml/rounded.hpp>

namespace qc::formats {
using namespace sdk;

struct Q5_0 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 22;
  static constexpr int group_length = 32;
  using Codes = Joined<Striped<6, 4, 16>, Striped<2, 1>>;
  using Element = Integer<16>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Q5_0> out) {
    ggml::encode_symmetric(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q5_0);
