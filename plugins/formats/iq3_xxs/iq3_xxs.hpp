// ggml's IQ3_XXS: a code picks 4 magnitudes of a lattice, and a group has an odd multiple of the block's
// scale.
#pragma once

#include <quixicore/sdk/ggml/lattice_encoder.hpp>

#include "lattice.hpp"

namespace qc::formats {
using namespace sdk;

struct IQ3_XXS {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 98;
  static constexpr int group_length = 32;
  using Codes = Striped<2, 8>;
  using Element = Lattice<iq3_xxs_levels, iq3_xxs_rows, 4>;
  using Signs = Spaced<66, 7, 4, 4>;
  using Spare = Spaced<66, 4, 1, 4, 28>;  // the sub-scales, which share words with the signs
  static constexpr int spare_count = 8;

  QC_HD static Scale group(const Block& block, int index) {
    return ggml::odd_multiple(block.f16(0), block.spare<Spare>(index), 0.25F);
  }

  QC_HD static void encode(const Source& source, BlockWriter<IQ3_XXS> out) {
    ggml::encode_lattice<Spare, ggml::LatticeRecipe{.unit = 0.25F, .trials = 8}>(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::IQ3_XXS);
