// ggml's IQ1_S: a code picks 8 ternary weights of a lattice, which their group shifts by 1/8 and scales.
#pragma once

#include <quixicore/sdk/ggml/iq1_lattice.hpp>
#include <quixicore/sdk/ggml/lattice_encoder.hpp>

namespace qc::formats {
using namespace sdk;

struct IQ1_S {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 50;
  static constexpr int group_length = 32;
  using Codes = Joined<Striped<2, 8>, Spaced<34, 3, 4, 2>>;
  using Element = Lattice<ggml::iq1_levels, ggml::iq1_rows, 8>;
  using Spare = Spaced<34, 4, 1, 2, 12>;  // a group's sub-scale, then its shift
  static constexpr int spare_count = 8;

  QC_HD static ScaleZero group(const Block& block, int index) {
    const uint32_t bits = block.spare<Spare>(index);
    return {ggml::odd_multiple(block.f16(0), bits & 7).scale, bits < 8 ? -0.125F : 0.125F};
  }

  QC_HD static void encode(const Source& source, BlockWriter<IQ1_S> out) {
    const ggml::LatticeEncoder<IQ1_S, Element,
                               ggml::LatticeRecipe{.multiples = 8, .shift_length = 32, .trials = 2}>
        encoder(source);
    out.f16(0, encoder.scale);
    encoder.write_codes(out);
    for (int g = 0; g < spare_count; ++g)
      Spare::put(out.bytes, g, encoder.sub_scales[g] + (encoder.choices[g].shifted_down[0] ? 8 : 0));
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::IQ1_S);
