// ggml's Q5_1.
#pragma once

#include <quixicore/sdk/ggml/rounded.hpp>

namespace qc::formats {
using namespace sdk;

struct Q5_1 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 24;
  static constexpr int group_length = 32;
  using Codes = Joined<Striped<8, 4, 16>, Striped<4, 1>>;
  using Element = Integer<>;

  QC_HD static ScaleOffset group(const Block& block, int /*index*/) { return {block.f16(0), block.f16(2)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Q5_1> out) { ggml::encode_affine(source, out); }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q5_1);
