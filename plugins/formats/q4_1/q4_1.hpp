// ggml's Q4_1.
#pragma once

#include <quixicore/sdk/ggml/rounded.hpp>

namespace qc::formats {
using namespace sdk;

struct Q4_1 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 20;
  static constexpr int group_length = 32;
  using Codes = Striped<4, 4, 16>;
  using Element = Integer<>;

  QC_HD static ScaleOffset group(const Block& block, int /*index*/) { return {block.f16(0), block.f16(2)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Q4_1> out) { ggml::encode_affine(source, out); }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q4_1);
