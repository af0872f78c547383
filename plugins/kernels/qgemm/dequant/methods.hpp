// Which decoder the tensor-core kernels use for a format, and the shared memory that it needs.
#pragma once

#include <kernels/qgemm/layout/packings.hpp>

namespace qc::kernels {

enum class Decoding {
  arithmetic,     // integers, and floats of more than 4 bits
  pair_table,     // any other element: two codes index a table of pairs
  codebook,       // byte permutes look codes up in registers
  quad_lattice,   // a lane looks up its pair of a row of 4
  octet_lattice,  // ldmatrix fetches whole rows of 8
  digit_lattice,  // a lane looks up a row's digits, and shares them with its quad
  whole_blocks,   // the format's decode() fills a scratch tile
};

// A table in shared memory. Lanes that have a copy each meet no bank conflict.
struct TableShape {
  int entries;
  int entry_bytes;
  int copies;

  [[nodiscard]] QC_HD constexpr int stride() const { return entry_bytes * copies; }
  [[nodiscard]] QC_HD constexpr int bytes() const { return entries * stride(); }
};

// What a table may take. The Ampere tile kernel needs most of its 99 KiB for activations, and the streaming
// kernel, when it has one token and a whole SM, needs little.
inline constexpr int table_budget = 64 << 10;
inline constexpr int ampere_table_budget = 32 << 10;
inline constexpr int roomy_table_budget = 128 << 10;

// A k-tile of 16-bit weights, with rows spaced so that ldmatrix meets no bank conflict.
inline constexpr int scratch_row_bytes = 2 * k_tile_cols + 16;
inline constexpr int scratch_tile_bytes = tile_rows * scratch_row_bytes;

template <class F>
QC_HD constexpr Decoding decoding_of(int budget = table_budget) {
  using enum Decoding;
  if constexpr (DecodesWholeBlocks<F>) {
    return whole_blocks;
  } else if constexpr (HasLattice<F>) {
    if (F::Element::width == 4) return quad_lattice;
    // With fewer than four copies, ldmatrix waits on bank conflicts for longer than digits take to expand.
    return budget >> F::Codes::bits >= 4 * 16 ? octet_lattice : digit_lattice;
  } else if constexpr (HasCodebook<F>) {
    return codebook;
  } else {
    return HasIntegers<F> || F::Codes::bits > 4 ? arithmetic : pair_table;
  }
}

template <class F>
QC_HD constexpr TableShape table_shape_of(int budget) {
  using enum Decoding;
  constexpr int bits = code_run<F>.bits;
  const auto with_copies = [&](int entries, int entry_bytes) -> TableShape {
    return {entries, entry_bytes, smaller(budget / entries, 128) / entry_bytes};
  };
  const Decoding decoding = decoding_of<F>(budget);
  if (decoding == pair_table) return with_copies(1 << 2 * bits, 4);
  if (decoding == quad_lattice || decoding == octet_lattice)
    return with_copies(1 << bits, 2 * code_run<F>.width);
  return {decoding == digit_lattice ? 1 << bits : 0, 4, 1};
}

// Shared memory for a kernel's decoders.
struct DecoderBytes {
  int table;
  int ampere_table;
  int roomy_table;  // 0 unless the room gives every lane a copy of its own
  int per_tile;     // for each tile that a warp is decoding
  bool permutes_k;  // It is quicker where K may be permuted, which wgmma cannot do.
};

template <class F>
QC_HD constexpr DecoderBytes decoder_bytes_of() {
  constexpr int bytes = table_shape_of<F>(table_budget).bytes();
  constexpr TableShape roomy = table_shape_of<F>(roomy_table_budget);
  return {bytes, table_shape_of<F>(ampere_table_budget).bytes(),
          roomy.stride() == 128 && roomy.bytes() > bytes ? roomy.bytes() : 0,
          DecodesWholeBlocks<F> ? scratch_tile_bytes : 0,
          decoding_of<F>() == Decoding::digit_lattice && code_run<F>.sign_bits == 0};
}

template <class F, int Bits = code_run<F>.bits>
using PackingOf = std::conditional_t<
    DecodesWholeBlocks<F>, NoPacking,
    std::conditional_t<HasLattice<F>, LatticePacking<Bits, code_run<F>.width, code_run<F>.sign_bits>,
                       PairPacking<Bits, decoding_of<F>() != Decoding::arithmetic>>>;

}  // namespace qc::kernels
