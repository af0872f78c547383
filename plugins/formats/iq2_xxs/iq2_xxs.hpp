// ggml's IQ2_XXS: a code picks 8 magnitudes of a lattice, and a group has an odd multiple of the block's
// scale.
#pragma once

#include <quixicore/sdk/ggml/lattice_encoder.hpp>

#include "lattice.hpp"

namespace qc::formats {
using namespace sdk;

struct IQ2_XXS {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 66;
  static constexpr int group_length = 32;
  using Codes = Spaced<2, 8, 4, 8>;
  using Element = Lattice<iq2_xxs_levels, iq2_xxs_rows, 8>;
  using Signs = Spaced<6, 7, 4, 8>;
  using Spare = Spaced<6, 4, 1, 8, 28>;  // the sub-scales, which share words with the signs
  static constexpr int spare_count = 8;

  QC_HD static Scale group(const Block& block, int index) {
    return ggml::odd_multiple(block.f16(0), block.spare<Spare>(index), 0.125F);
  }

  QC_HD static void encode(const Source& source, BlockWriter<IQ2_XXS> out) {
    ggml::encode_lattice<Spare, ggml::LatticeRecipe{.unit = 0.125F, .trials = 8}>(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::IQ2_XXS);
