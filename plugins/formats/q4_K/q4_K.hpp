// ggml's Q4_K.
#pragma once

#include <quixicore/sdk/ggml/six_bit_scales.hpp>

namespace qc::formats {
using namespace sdk;

struct Q4_K {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 144;
  static constexpr int group_length = 32;
  using Codes = Striped<16, 4, 32>;
  using Element = Integer<>;

  QC_HD static ScaleOffset group(const Block& block, int index) { return ggml::six_bit_group(block, index); }

  QC_HD static void encode(const Source& source, BlockWriter<Q4_K> out) {
    ggml::encode_with_six_bit_groups(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q4_K);
