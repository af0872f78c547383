// ggml's Q1_0: a sign for each weight.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Q1_0 {
  static constexpr int block_length = 128;
  static constexpr int block_bytes = 18;
  static constexpr int group_length = 128;
  using Codes = Striped<2, 1>;
  using Element = Integer<>;

  QC_HD static ScaleZero group(const Block& block, int /*index*/) { return {2 * block.f16(0), 0.5F}; }

  // The mean magnitude is the best scale, so there is nothing to search for.
  QC_HD static void encode(const Source& source, BlockWriter<Q1_0> out) {
    const float unit = source.importance != nullptr
                           ? inverse_or_zero(largest_magnitude<block_length>(source.importance))
                           : 0;
    float sum = 0;
    float count = 0;
    for (int i = 0; i < block_length; ++i) {
      const float weight = unit != 0 ? source.importance[i] * unit : 1;
      sum += weight * fabsf(source.values[i]);
      count += weight;
    }
    out.f16(0, sum / count);
    write_codes(source, out, [](float weight) { return weight >= 0; });
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Q1_0);
