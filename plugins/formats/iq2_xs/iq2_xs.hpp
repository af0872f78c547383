// ggml's IQ2_XS: a code picks 8 magnitudes of a lattice, and a group has an odd multiple of the block's
// scale.
#pragma once

#include <quixicore/sdk/ggml/lattice_encoder.hpp>

#include "lattice.hpp"

namespace qc::formats {
using namespace sdk;

struct IQ2_XS {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 74;
  static constexpr int group_length = 16;
  using Codes = Spaced<2, 9, 1, 2>;
  using Element = Lattice<iq2_xs_levels, iq2_xs_rows, 8>;
  using Signs = Spaced<2, 7, 1, 2, 9>;
  using SubScales = Striped<66, 4>;

  QC_HD static Scale group(const Block& block, int index) {
    return ggml::odd_multiple(block.f16(0), block.entry<SubScales>(index), 0.125F);
  }

  QC_HD static void encode(const Source& source, BlockWriter<IQ2_XS> out) {
    ggml::encode_lattice<SubScales, ggml::LatticeRecipe{.unit = 0.125F, .trials = 8}>(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::IQ2_XS);
