// An f16 scale, an f16 zero point, and 32 codes of 3 bits in two fields.
#pragma once

#include <quixicore/sdk/encode.hpp>

struct Kept {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 16;
  static constexpr int group_length = 32;
  using Codes = qc::sdk::Joined<qc::sdk::Striped<4, 2, 8>, qc::sdk::BitStream<12, 1>>;
  using Element = qc::sdk::Integer<>;

  QC_HD static qc::sdk::ScaleZero group(const qc::sdk::Block& block, int /*index*/) {
    return {block.f16(0), block.f16(2)};
  }

  QC_HD static void encode(const qc::sdk::Source& source, qc::sdk::BlockWriter<Kept> out) {
    qc::sdk::encode_with_zero_point(source, out);
  }
};

QC_FORMAT(Kept);
