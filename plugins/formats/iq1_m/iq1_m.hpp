// ggml's IQ1_M: IQ1_S's lattice, with a shift of 1/8 for each row of it.
#pragma once

#include <quixicore/sdk/ggml/iq1_lattice.hpp>
#include <quixicore/sdk/ggml/lattice_encoder.hpp>

namespace qc::formats {
using namespace sdk;

// The shift is the top bit of a code, so the lattice is there twice: shifted up, then down.
inline constexpr float iq1_m_levels[] = {-1.125F, -0.875F, -0.125F, 0.125F, 0.875F, 1.125F};
inline constexpr auto iq1_m_rows = [] {
  Array<uint32_t, 4096> rows{};
  for (int i = 0; i < 4096; ++i) rows.entries[i] = 2 * ggml::iq1_rows[i % 2048] + (i < 2048 ? 0x11111111 : 0);
  return rows;
}();

struct IQ1_M {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 56;
  static constexpr int group_length = 16;
  using Codes = Joined<Striped<0, 8>, Striped<32, 4>>;
  using Element = Lattice<iq1_m_levels, iq1_m_rows, 8>;

  // The last four 16-bit words each hold four sub-scales, and then a quarter of the block's f16 scale.
  using SubScales = Spaced<48, 3, 4, 2>;
  using ScaleNibbles = Spaced<48, 4, 1, 2, 12>;

  QC_HD static Scale group(const Block& block, int index) {
    const uint32_t first = block.u32(48);
    const uint32_t last = block.u32(52);
    const uint32_t nibbles = (first >> 12 & 0x000F000F) | (last >> 4 & 0x0F000F00);
    const uint32_t sub_scale = bit_field(index < 8 ? first : last, (index & 4) * 4 + (index & 3) * 3, 3);
    return ggml::odd_multiple(f16_to_float(static_cast<uint16_t>(nibbles | nibbles >> 12)), sub_scale);
  }

  QC_HD static void encode(const Source& source, BlockWriter<IQ1_M> out) {
    using Unshifted = Lattice<ggml::iq1_levels, ggml::iq1_rows, 8>;
    const ggml::LatticeEncoder<IQ1_M, Unshifted,
                               ggml::LatticeRecipe{.multiples = 8, .shift_length = 8, .trials = 4}>
        encoder(source);
    encoder.write_codes(out);
    encoder.write_sub_scales<SubScales>(out);
    const uint32_t scale = float_to_f16(smaller(encoder.scale, f16_max));
    for (int i = 0; i < 4; ++i) ScaleNibbles::put(out.bytes, i, bit_field(scale, 4 * i, 4));
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::IQ1_M);
