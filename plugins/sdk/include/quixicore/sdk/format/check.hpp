// Finds the first mistake in a description, and says it in one sentence.
#pragma once

#include <quixicore/sdk/format/traits.hpp>

namespace qc::sdk::detail {

enum class Mistake {
  none,
  sizes,
  block_length,
  block_rows,
  planes,
  decode,
  members,
  group_length,
  group_rows,
  group,
  lattice,
  lattice_rows,
  signs,
  spare,
  code_bits,
  integer_zero,
  float_width,
  table_size,
  codebook,
  element,
  codes_outside,
  codes_leave_gaps,
  encode,
};

constexpr bool is_power_of_two(int value, int least, int most) {
  return value >= least && value <= most && (value & (value - 1)) == 0;
}

// Marks the bits that a field's entries use. False if it does not read back what it wrote.
template <class Field>
constexpr bool mark_field(uint8_t* bytes, int count) {
  constexpr uint32_t ones = (1U << Field::bits) - 1;
  for (int i = 0; i < count; ++i) {
    Field::put(bytes, i, ones);
    if (Field::get(bytes, i) != ones) return false;
    Field::put(bytes, i, ones >> 1);  // Sets the top bit of a two's complement entry.
  }
  return true;
}

// Otherwise preparing would lose bits, or take a scale for codes.
template <class F>
constexpr bool fills_its_run() {
  constexpr CodeRun run = code_run<F>;
  uint8_t bytes[4 * F::block_bytes + 1024] = {};
  bool sound = mark_field<typename F::Codes>(bytes, F::block_length / run.width);
  if constexpr (HasSigns<F>) sound = sound && mark_field<typename F::Signs>(bytes, F::block_length / 8);
  if constexpr (HasSpare<F>) sound = sound && mark_field<typename F::Spare>(bytes, run.spare_count);
  for (int i = run.begin; i < run.begin + run.bytes; ++i) sound = sound && bytes[i] == 0xFF;
  return sound;
}

// A field of the author's own need not be constexpr. `quixi verify` checks those.
template <class F>
concept LeavesGaps = !StatesCodeBytes<F> && requires {
  typename std::enable_if_t<!fills_its_run<F>()>;
};

template <class F>
constexpr Mistake element_mistake() {
  using enum Mistake;
  using Element = typename F::Element;
  constexpr int bits = F::Codes::bits;
  if constexpr (HasLattice<F>) {
    if ((Element::width != 4 && Element::width != 8) || Element::Levels::count > 8) return lattice;
    if (bits < 8 || bits > (Element::width == 8 ? 12 : 9) || Element::Rows::count != 1 << bits)
      return lattice_rows;
    if constexpr (HasSigns<F>) return F::Signs::bits == 7 || F::Signs::bits == 8 ? none : signs;
    return none;
  } else if constexpr (HasSigns<F>) {
    return signs;
  } else if constexpr (bits < 1 || bits > 8) {
    return code_bits;
  } else if constexpr (HasIntegers<F>) {
    return Element::zero >= 0 && Element::zero < 1 << bits ? none : integer_zero;
  } else if constexpr (HasSmallFloats<F>) {
    return Element::bits == bits && Element::exponent_bits <= 5 ? none : float_width;
  } else if constexpr (HasCodebook<F>) {
    return bits == 4 && requires(const Place& place) { float{F::entry(place, 0)}; }
    ? none : codebook;
  } else if constexpr (requires { Element::Entries::count; }) {
    return bits <= 4 && Element::Entries::count == 1 << bits ? none : table_size;
  } else {
    return bits <= 4 && requires { float{Element::value(0U)}; }
    ? none : element;
  }
}

template <class F>
constexpr Mistake code_mistake() {
  using enum Mistake;
  if constexpr (!requires { F::group_length + F::Codes::bits + sizeof(typename F::Element); }) {
    return members;
  } else if constexpr (F::group_length < 16 || F::block_length % F::group_length != 0) {
    return group_length;
  } else if constexpr (!requires { GroupOf<F>::has_offset; }) {
    return group;
  } else if constexpr (HasSpare<F> && !requires { requires 8 % F::Spare::bits == 0 && F::spare_count > 0; }) {
    return spare;
  } else if constexpr (element_mistake<F>() != none) {
    return element_mistake<F>();
  } else if constexpr (code_run<F>.begin < 0 || code_run<F>.begin + code_run<F>.bytes > F::block_bytes) {
    return codes_outside;
  } else if constexpr (LeavesGaps<F>) {
    return codes_leave_gaps;
  } else {
    return requires { requires F::group_rows % 32 != 0; }
    ? group_rows : none;
  }
}

template <class F>
constexpr Mistake first_mistake() {
  using enum Mistake;
  if constexpr (!requires {
                  requires F::block_length >
                  0 && F::block_bytes > 0;
                }) {
    return sizes;
  } else if constexpr (!is_power_of_two(F::block_length, 16, 256)) {
    return block_length;
  } else if constexpr (!is_power_of_two(block_rows_of<F>, 1, DecodesWholeBlocks<F> ? 16 : 1)) {
    return block_rows;
  } else if constexpr (HasPlanes<F> && !requires {
                         requires std::extent_v<decltype(F::planes)>
                         -1 < 4;
                       }) {
    return planes;
  } else if constexpr (EncodesBlocks<F> && !requires(Source in, BlockWriter<F> out) { F::encode(in, out); }) {
    return encode;
  } else if constexpr (DecodesWholeBlocks<F>) {
    return requires(const Block& block, float* out) { F::decode(block, out); }
    ? none : decode;
  } else {
    return code_mistake<F>();
  }
}

// Stands in for a mistaken description, so that no other error follows.
struct SoundFormat {
  static constexpr int block_length = 16;
  static constexpr int block_bytes = 16;
  QC_HD static void decode(const Block& /*block*/, float* /*weights*/) {}
};

template <class F, Mistake Found = first_mistake<F>()>
struct Checked {
  using enum Mistake;
  using Format = std::conditional_t<Found == none, F, SoundFormat>;

  static_assert(Found != sizes, "a format needs the positive constants block_length and block_bytes");
  static_assert(Found != block_length, "block_length must be 16, 32, 64, 128 or 256");
  static_assert(Found != block_rows, "block_rows must be 1, or with decode() also 2, 4, 8 or 16");
  static_assert(Found != planes, "planes must be an array of 1 to 4 names");
  static_assert(Found != encode, "encode must be static and take (const Source&, BlockWriter<TheFormat>)");
  static_assert(Found != decode, "decode must be static and take (const Block&, float* weights)");
  static_assert(Found != members, "a format needs group_length, Codes and Element, or else decode()");
  static_assert(Found != group_length, "group_length must be at least 16 and divide block_length");
  static_assert(Found != group_rows, "group_rows must be a multiple of 32");
  static_assert(Found != group, "group(const Block&, int) must return a Scale, ScaleOffset or ScaleZero");
  static_assert(Found != lattice, "a Lattice must have a width of 4 or 8, and at most 8 levels");
  static_assert(Found != lattice_rows,
                "a Lattice needs a row for every code, and codes of 8 to 12 bits (8 or 9 with a width of 4)");
  static_assert(Found != signs, "Signs go with a Lattice, and have 7 or 8 bits for every 8 weights");
  static_assert(Found != spare, "Spare needs entries of 1, 2, 4 or 8 bits, and the constant spare_count");
  static_assert(Found != code_bits, "a code must have 1 to 8 bits");
  static_assert(Found != integer_zero, "an Integer's zero must be one of its codes");
  static_assert(Found != float_width,
                "a SmallFloat must be as wide as the codes, with at most 5 exponent bits");
  static_assert(Found != table_size, "a Table must have one value for every code, and at most 16");
  static_assert(Found != codebook, "a Codebook needs 4-bit codes and float entry(const Place&, int code)");
  static_assert(Found != element, "an Element of your own needs float value(code), and at most 4 bits");
  static_assert(Found != codes_outside, "the codes do not fit in block_bytes");
  static_assert(
      Found != codes_leave_gaps,
      "the codes must fill one run of bytes without overlapping, which Striped does only with 1, 2, "
      "4 or 8 bits and a Run that divides their bytes");
};

}  // namespace qc::sdk::detail
