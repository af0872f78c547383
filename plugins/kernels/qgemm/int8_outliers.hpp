// In most models a few columns of x are far larger than the rest, and rounding either operand costs most
// there. So an int8 product takes up to 32 of them out, and multiplies those in bf16, as LLM.int8() does.
//
// The runs of 16 columns are dealt out to 32 slots in turn. A slot takes the column that is largest over a
// sample of the tokens, if that is over twice the slot's mean.
#pragma once

#include <kernels/qgemm/int8_rule.hpp>

namespace qc::kernels {

inline constexpr int outlier_slots = 32;
inline constexpr int sampled_tokens = 16;

// The first token is among them, since a sequence's first often has the largest values by far.
QC_HD int64_t sampled_token(int sample, int tokens) {
  return int64_t{sample} * (tokens - 1) / (sampled_tokens - 1);
}

QC_HD int column_of_slot(int slot, int index) {
  return (index / rotated_cols * outlier_slots + slot) * rotated_cols + index % rotated_cols;
}

// A token that is not finite must not spoil the others.
QC_HD float sampled_size(float value) { return is_finite(value) ? fabsf(value) : 0; }

struct alignas(8) Outlier {
  int32_t column;  // It exists, even if it is not taken.
  int32_t is_taken;
};

// Some or all of a slot's columns.
struct OutlierCandidates {
  uint64_t best = 0;  // a size, and then the complement of its column, so that ties go to the first
  float total = 0;
  int count = 0;

  QC_HD void include(int column, float size) {
    best = larger(best, uint64_t{float_bits(size)} << 32 | ~static_cast<uint32_t>(column));
    total += size;
    ++count;
  }

  [[nodiscard]] QC_HD Outlier choice() const {
    if (count == 0) return {};
    const float size = float_from_bits(static_cast<uint32_t>(best >> 32));
    return {static_cast<int32_t>(~best), size > 2 * total / static_cast<float>(count)};
  }
};

// Leaves what bf16 cannot hold, so that NaN and infinity still show.
QC_HD uint16_t take_outlier(float& value) {
  const uint16_t taken = float_to_bf16(value);
  value -= bf16_to_float(taken);
  return taken;
}

// The bf16 values of a token or of a row of weights.
struct alignas(16) OutlierValues {
  uint16_t of_slot[outlier_slots];
};

}  // namespace qc::kernels
