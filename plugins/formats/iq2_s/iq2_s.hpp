// ggml's IQ2_S: a code picks 8 magnitudes of a lattice, and a group has an odd multiple of the block's scale.
#pragma once

#include <quixicore/sdk/ggml/lattice_encoder.hpp>

#include "lattice.hpp"

namespace qc::formats {
using namespace sdk;

struct IQ2_S {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 82;
  static constexpr int group_length = 16;
  using Codes = Joined<Striped<2, 8>, Striped<66, 2>>;
  using Element = Lattice<iq2_s_levels, iq2_s_rows, 8>;
  using Signs = Striped<34, 8>;
  using SubScales = Striped<74, 4>;

  QC_HD static Scale group(const Block& block, int index) {
    return ggml::odd_multiple(block.f16(0), block.entry<SubScales>(index), 0.125F);
  }

  QC_HD static void encode(const Source& source, BlockWriter<IQ2_S> out) {
    ggml::encode_lattice<SubScales, ggml::LatticeRecipe{.unit = 0.125F, .trials = 6}>(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::IQ2_S);
