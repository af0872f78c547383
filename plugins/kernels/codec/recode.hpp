// Gives weights new codes under the scales that their block already has.
#pragma once

#include <kernels/codec/decode.hpp>
#include <quixicore/sdk/encode/lattice.hpp>

namespace qc::kernels {

// Weights whose codes are chosen together. A lattice keeps signs for every 8.
template <class F>
inline constexpr int recoded_together = HasLattice<F> ? 8 : 1;

// `put` only adds bits, so those of the old entry are cancelled.
template <class F, class Field>
void replace_entry(uint8_t* block, int index, uint32_t entry) {
  const uint32_t old = Field::get(block, index);
  if (old == entry) return;
  uint8_t before[F::block_bytes] = {};
  uint8_t after[F::block_bytes] = {};
  if constexpr (StatesCodeBytes<F> && !HasLattice<F>) {
    // These codes are not plain bits, so all are written again.
    for (int i = 0; i < F::block_length; ++i) Field::put(after, i, i == index ? entry : Field::get(block, i));
    memcpy(block + code_run<F>.begin, after + code_run<F>.begin, code_run<F>.bytes);
  } else {
    Field::put(before, index, old);
    Field::put(after, index, entry);
    for (int i = code_run<F>.begin; i < code_run<F>.begin + code_run<F>.bytes; ++i)
      block[i] ^= before[i] ^ after[i];
  }
}

template <class F>
uint32_t nearest_code_of(const Place& place, float wanted) {
  constexpr uint32_t count = used_codes<F>;
  if constexpr (HasIntegers<F> || (HasSmallFloats<F> && count == 1 << F::Codes::bits)) {
    return smaller(LevelsOf<F>::nearest_code(wanted), count - 1);
  } else {
    uint32_t best = 0;
    float least = INFINITY;
    for (uint32_t code = 0; code < count; ++code) {
      const float miss = fabsf(value_of_code<F>(place, code) - wanted);
      best = miss < least ? code : best;
      least = smaller(least, miss);
    }
    return best;
  }
}

// `values` come in units of the group's scale, and become those of the nearest rows.
template <class F>
void recode_octet(uint8_t* bytes, const Place& place, int position, const float* importance, float* values) {
  constexpr int width = F::Element::width;
  if constexpr (HasSigns<F>) {
    const uint32_t signs = remove_signs<F::Signs::bits>(values, importance);
    replace_entry<F, typename F::Signs>(bytes, position / 8, bit_field(signs, 0, F::Signs::bits));
  }
  for (int i = 0; i < 8; i += width) {
    const uint32_t row = LatticeSearch<typename F::Element>::nearest(values + i, importance + i);
    replace_entry<F, typename F::Codes>(bytes, (position + i) / width, row);
  }
  read_values<F, 8>(CanonicalCodes<F>{bytes}, place, position, values);
}

template <class F>
void recode_in_group(const PackedWeights& w, int64_t row, int64_t column, const float* importance,
                     float* values) {
  const auto position = static_cast<int>(column % F::block_length);
  uint8_t* bytes = w.data + Layout<F>::geometry().block_offset(row, column, w.info.cols);
  const Block block({&w.info, 0, row, column - position}, bytes);
  const auto group = F::group(block, position / F::group_length);
  const float outer = HasPlanes<F> ? block.outer_scale() : 1;
  const float inverse = inverse_or_zero(group.scale * outer);
  for (int i = 0; i < recoded_together<F>; ++i) values[i] = (values[i] - group.apply(0) * outer) * inverse;
  if constexpr (HasLattice<F>) {
    recode_octet<F>(bytes, block, position, importance, values);
  } else {
    const uint32_t code = nearest_code_of<F>(block, values[0]);
    replace_entry<F, typename F::Codes>(bytes, position, code);
    values[0] = value_of_code<F>(block, code);
  }
  for (int i = 0; i < recoded_together<F>; ++i) values[i] = group.apply(values[i]) * outer;
}

// Of canonical weights, from a multiple of `recoded_together`. `values` become what the new codes decode to.
template <class F>
void recode(const PackedWeights& w, int64_t row, int64_t column, const float* importance, float* values) {
  if constexpr (DecodesWholeBlocks<F>) {
    // Its weights have no codes of their own, so there is nothing to choose.
    float block[F::block_length];
    decode_run<F, F::block_length>(w, 0, row, column - column % F::block_length, block);
    values[0] = block[column % F::block_length];
  } else {
    recode_in_group<F>(w, row, column, importance, values);
  }
}

}  // namespace qc::kernels
