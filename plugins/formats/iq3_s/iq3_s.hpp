// ggml's IQ3_S: a code picks 4 magnitudes of a lattice, and a group has an odd multiple of the block's scale.
#pragma once

#include <quixicore/sdk/ggml/lattice_encoder.hpp>

#include "lattice.hpp"

namespace qc::formats {
using namespace sdk;

struct IQ3_S {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 110;
  static constexpr int group_length = 32;
  using Codes = Joined<Striped<2, 8>, Striped<66, 1>>;
  using Element = Lattice<iq3_s_levels, iq3_s_rows, 4>;
  using Signs = Striped<74, 8>;
  using SubScales = Striped<106, 4>;

  QC_HD static Scale group(const Block& block, int index) {
    return ggml::odd_multiple(block.f16(0), block.entry<SubScales>(index));
  }

  QC_HD static void encode(const Source& source, BlockWriter<IQ3_S> out) {
    ggml::encode_lattice<SubScales, ggml::LatticeRecipe{.trials = 5}>(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::IQ3_S);
