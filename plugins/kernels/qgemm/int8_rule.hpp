// How both operands of a product become int8, alike on both devices.
//
// Every 16 columns of x and of W are first rotated by a Hadamard matrix. That leaves their product as it is,
// and spreads an outlier over 16 codes, so that it no longer sets a coarse scale for the others. Then W gets
// a scale for each row, and x one for each token and k-tile.
#pragma once

#include <kernels/codec/decode.hpp>
#include <kernels/common/hadamard.hpp>

namespace qc::kernels {

inline constexpr int rotated_cols = 16;

// Sums over more columns might not fit 32 bits.
inline constexpr int most_int8_cols = 1 << 17;

// The GPU rotates weights in f16, and its rounding must not carry one past 127.
inline constexpr float largest_weight_code = 125;

// Anything smaller counts as this, which keeps the inverse of a scale finite.
inline constexpr float least_magnitude = 0x1p-100F;

QC_HD void rotate_columns(float* values) { hadamard_transform(values, rotated_cols); }

// Weights take the division that makes the two rotations cancel.
QC_HD void rotate_weights(float* values) {
  QC_UNROLL
  for (int i = 0; i < rotated_cols; ++i) values[i] *= 1.0F / rotated_cols;
  rotate_columns(values);
}

// The largest magnitude so far. As bits, magnitudes keep their order, and NaN is above them all.
struct Magnitude {
  uint32_t bits = 0;

  QC_HD void include(float value) { bits = larger(bits, float_bits(fabsf(value))); }
  QC_HD void include(const float* values, int count) {
    QC_UNROLL
    for (int i = 0; i < count; ++i) include(values[i]);
  }

  // NaN if a value was not finite, with the same bits on both devices.
  [[nodiscard]] QC_HD float scale(float largest_code) const {
    const float magnitude = float_from_bits(bits);
    return is_finite(magnitude) ? larger(magnitude, least_magnitude) * (1 / largest_code)
                                : float_from_bits(0x7FC00000U);
  }
};

// The scales of a token's k-tiles. That of the largest is halved as often as each of the others allows, but
// only so often that the whole sum still fits 32 bits in the finest unit.
class TokenRange {
 public:
  QC_HD explicit TokenRange(Magnitude largest)
      : largest_(largest.bits), scale_(largest.scale(127)), inverse_(1 / scale_) {}

  [[nodiscard]] QC_HD int halvings(Magnitude of_k_tile) const {
    return smaller(static_cast<int>((largest_ - of_k_tile.bits) >> 23), most_halvings_);
  }

  // What a k-tile may add to a sum, in the finest unit and as a multiple of a full k-tile's sum.
  [[nodiscard]] QC_HD uint32_t load(Magnitude of_k_tile) const {
    return 1U << (most_halvings_ - halvings(of_k_tile));
  }

  // With a halving fewer, each load is half as much, or stays at 1.
  QC_HD void limit(uint32_t all_loads, int k_tiles) {
    for (; most_halvings_ > 0 && all_loads > most_int8_cols / k_tile_cols; --most_halvings_)
      all_loads = (all_loads + k_tiles) / 2;
  }

  [[nodiscard]] QC_HD float scale(int halvings) const { return scale_ * power_of_two(-halvings); }
  [[nodiscard]] QC_HD float inverse_scale(int halvings) const { return inverse_ * power_of_two(halvings); }

 private:
  uint32_t largest_;
  float scale_, inverse_;
  int most_halvings_ = 9;
};

// A float this large is a whole number, so adding it rounds a value to its code, and leaves that in the low
// bits.
inline constexpr float code_anchor = 0x1.8p23F;
QC_HD float with_code(float value, float inverse_scale) { return fmaf(value, inverse_scale, code_anchor); }

// The value from which the tensor-core decoders count a format's codes. With an offset it is the middle one,
// which keeps the rounding error of a 16-bit scale and offset proportional to the weight.
template <class F>
inline constexpr float centre_value = 0;
template <class F>
requires(HasIntegers<F>&& GroupOf<F>::has_offset) inline constexpr float centre_value<F> =
    (1 << (F::Codes::bits - 1)) - F::Element::zero;

// Measures part `part` of `parts` of a row, which must have no outer scale.
template <class F, bool Prepared>
QC_HD Magnitude measure_row(const PackedWeights& w, int64_t expert, int64_t row, int part, int parts) {
  constexpr int run = DecodesWholeBlocks<F> ? F::block_length : rotated_cols;
  Magnitude largest;
  QC_ROLLED
  for (int column = part * run; column < w.info.cols; column += parts * run) {
    const auto codes = codes_at<F, Prepared>(w, expert, row, column);
    const uint32_t position = static_cast<uint32_t>(column) % F::block_length;
    const Place first{&w.info, expert, row, column - position};
    float weights[run];
    decode_codes<F, run>(codes, first, position, weights);
    QC_ROLLED
    for (int i = 0; i < run; i += rotated_cols) {
      rotate_weights(weights + i);
      largest.include(weights + i, rotated_cols);
    }
    if constexpr (!DecodesWholeBlocks<F>) {
      // Over the row's scale, f16 must hold a group's scale, and its offset to half a code.
      const auto group = F::group(codes.block(first), static_cast<int>(position / F::group_length));
      largest.include(group.scale / 512);
      largest.include(group.apply(centre_value<F>) / 8);
    }
  }
  return largest;
}

// A product applies the outer scale to its finished sums.
inline PackedWeights without_outer_scale(PackedWeights w) {
  w.info.row_scale = w.info.tensor_scale = 0;
  return w;
}

// Finds the scales of some n-tiles of prepared weights. Rows past the last get 1.
struct RowMeasuring {
  PackedWeights w;
  int32_t first_n_tile;
  int32_t n_tiles;
  // The scales go to [slot][n-tile][row]. A slot is an expert, or with block_expert a block of tokens.
  float* scales;
  int64_t slot_stride;
  int64_t n_tile_stride;
  int64_t slots;
  const int32_t* block_expert;

  [[nodiscard]] QC_HD float& scale(int64_t slot, int64_t row) const {
    return scales[slot * slot_stride + row / n_tile_rows * n_tile_stride + row % n_tile_rows];
  }
};

}  // namespace qc::kernels
