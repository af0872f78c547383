// ggml's Q5_K.
#pragma once

#include <quixicore/sdk/ggml/six_bit_scales.hpp>

namespace qc::formats {
using namespace sdk;

struct Q5_K {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 176;
  static constexpr int group_length = 32;
  using Codes = Joined<Striped<48, 4, 32>, Striped<16, 1, 32>>;
  using Element = Integer<>;

  QC_HD static ScaleOffset group(const Block& block, int index) { return ggml::six_bit_group(block, index); }

  QC_HD static void encode(const Source& source, BlockWriter<Q5_K> out) {
    ggml::encode_with_six_bit_groups(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q5_K);
