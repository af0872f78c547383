// ggml's F8_E4M3: bare E4M3 bytes. A GGUF keeps their one scale in a tensor of its own.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>

namespace qc::formats {
using namespace sdk;

struct Fp8Gguf {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 32;
  static constexpr int group_length = 32;
  using Codes = Striped<0, 8>;
  using Element = E4M3;
  static constexpr const char* planes[] = {"tensor_scale"};
  static constexpr float largest_unscaled = 448;

  QC_HD static Scale group(const Block& /*block*/, int /*index*/) { return {1}; }

  QC_HD static void encode(const Source& source, BlockWriter<Fp8Gguf> out) {
    write_codes(source, out, [](float weight) { return E4M3::nearest_even(weight); });
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Fp8Gguf);
