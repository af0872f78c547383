// ggml's IQ4_NL.
#pragma once

#include <quixicore/sdk/encode.hpp>
#include <quixicore/sdk/ggml/iq4_table.hpp>

namespace qc::formats {
using namespace sdk;

struct IQ4_NL {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 18;
  static constexpr int group_length = 32;
  using Codes = Striped<2, 4, 16>;
  using Element = Table<ggml::iq4_values>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<IQ4_NL> out) { encode_with_scale(source, out); }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::IQ4_NL);
