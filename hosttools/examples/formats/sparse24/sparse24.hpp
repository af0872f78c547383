// Two weights of every four are kept, with their positions. That is not a code for each weight, so the
// format decodes whole blocks. A block spans two rows.
#pragma once

#include <quixicore/sdk/encode.hpp>

using namespace qc::sdk;

struct Sparse24 {
  static constexpr int block_rows = 2;
  static constexpr int block_length = 16;
  static constexpr int block_bytes = 22;
  static constexpr int kept = 16;
  static constexpr int values_at = 2;
  using Positions = Striped<18, 2>;

  // Row by row. Constant indices keep the weights in registers.
  QC_HD static void decode(const Block& block, float* weights) {
    QC_UNROLL
    for (int i = 0; i < kept; i += 2) {
      const float first = value(block, i);
      const float second = value(block, i + 1);
      QC_UNROLL
      for (int at = 0; at < 4; ++at) {
        const bool is_first = static_cast<int>(block.entry<Positions>(i)) == at;
        const bool is_second = static_cast<int>(block.entry<Positions>(i + 1)) == at;
        weights[2 * i + at] = (is_first ? first : 0) + (is_second ? second : 0);
      }
    }
  }

  QC_HD static int position(const Block& block, int i) {
    return i / 2 * 4 + static_cast<int>(block.entry<Positions>(i));
  }
  QC_HD static float value(const Block& block, int i) {
    return block.f16(0) * static_cast<float>(block.i8(values_at + i));
  }

  QC_HD static void encode(const Source& source, BlockWriter<Sparse24> out) {
    const float scale = block_scale(largest_magnitude<2 * kept>(source.values), 127);
    out.f16(0, scale);
    int taken = 0;
    for (int i = 0; i < kept; ++i) {
      const float* four = source.values + i / 2 * 4;
      int best = i % 2 == 1 && taken == 0 ? 1 : 0;
      for (int at = 1; at < 4; ++at)
        best = (i % 2 == 0 || at != taken) && fabsf(four[at]) > fabsf(four[best]) ? at : best;
      taken = best;
      Positions::put(out.bytes, i, best);
      out.u8(values_at + i, static_cast<int>(nearest_level(four[best] * inverse_or_zero(scale), -127, 127)));
    }
  }
};

QC_FORMAT(Sparse24);
