// What follows from a description: which of the optional members it has, and its sizes.
#pragma once

#include <quixicore/sdk/format/block.hpp>
#include <quixicore/sdk/format/elements.hpp>

namespace qc::sdk::detail {

// clang-format off
template <class F> concept EncodesBlocks = requires { &F::encode; };
template <class F> concept EncodesRegions = requires { &F::encode_region; };
template <class F> concept HasEncoder = EncodesBlocks<F> || EncodesRegions<F>;
template <class F> concept DecodesWholeBlocks = requires { &F::decode; };
template <class F> concept HasLattice = requires { F::Element::width; };
template <class F> concept HasCodebook = std::is_same_v<typename F::Element, Codebook>;
template <class F> concept HasIntegers = requires { F::Element::zero; };
template <class F> concept HasSmallFloats = requires { F::Element::exponent_bits; };
template <class F> concept HasSigns = requires { typename F::Signs; };
template <class F> concept HasSpare = requires { typename F::Spare; };
template <class F> concept HasPlanes = requires { F::planes; };
template <class F> concept SharesGroupsAcrossRows = requires { F::group_rows; };
template <class F> concept SetsTensorScale = requires { F::largest_unscaled; };
template <class F> concept StatesCodeBytes = requires { F::code_bytes; };
// clang-format on

template <class F>
using GroupOf = decltype(F::group(Block({}, nullptr), 0));

// The run of a block's bytes that holds its codes, its signs and its spare bits.
struct CodeRun {
  int begin;
  int bytes;
  int bits;   // of a code
  int width;  // weights that a code stands for
  int sign_bits;
  int spare_bits;
  int spare_count;
};

template <class F>
constexpr CodeRun code_run_of() {
  CodeRun run{0, 0, 0, 1, 0, 0, 0};
  if constexpr (!DecodesWholeBlocks<F>) {
    run.begin = F::Codes::begin;
    run.bits = F::Codes::bits;
    if constexpr (HasLattice<F>) run.width = F::Element::width;
    if constexpr (HasSigns<F>) {
      run.begin = smaller(run.begin, F::Signs::begin);
      run.sign_bits = F::Signs::bits;
    }
    if constexpr (HasSpare<F>) {
      run.spare_bits = F::Spare::bits;
      run.spare_count = F::spare_count;
    }
    run.bytes = (F::block_length / run.width * run.bits + F::block_length / 8 * run.sign_bits +
                 run.spare_count * run.spare_bits) /
                8;
    if constexpr (StatesCodeBytes<F>) run.bytes = F::code_bytes;
  }
  return run;
}

template <class F>
inline constexpr CodeRun code_run = code_run_of<F>();

// Codes from this one on decode, but are never chosen.
template <class F>
inline constexpr uint32_t used_codes = 1U << F::Codes::bits;
template <class F>
requires requires { F::used_codes; }
inline constexpr uint32_t used_codes<F> = F::used_codes;

// Of seven stored signs, the eighth makes the number of minus signs even.
template <int StoredBits>
QC_HD uint32_t eight_signs(uint32_t stored) {
  if constexpr (StoredBits == 8) return stored;
  uint32_t parity = stored ^ stored << 4;
  parity ^= parity << 2;
  return stored | ((parity ^ parity << 1) & 0x80);
}

}  // namespace qc::sdk::detail
