// Encoders for blocks of small floats.
#pragma once

#include <quixicore/sdk/encode/blocks.hpp>

namespace qc::sdk {

// With an f16 scale at byte 0. The standard bytes divide by the scale before it is rounded.
template <class F>
QC_HD void encode_floats(const Source& source, BlockWriter<F> out) {
  if (source.search) return encode_with_scale(source, out);
  const float scale = largest_magnitude<F::block_length>(source.values) / F::Element::largest();
  out.f16(0, scale);
  if (scale != 0) write_codes(source, out, [&](float weight) { return F::Element::nearest(weight / scale); });
}

// With an E8M0 scale at byte 0. The contract's rule takes the least power of two that clips nothing. A
// search also tries half of that.
template <class F>
QC_HD void encode_mx(const Source& source, BlockWriter<F> out) {
  const uint32_t top = float_bits(F::Element::largest());
  const uint32_t largest = float_bits(largest_magnitude<F::block_length>(source.values));
  // Subtracting bit patterns subtracts exponents, and any excess of the mantissa rounds up.
  const int64_t excess = int64_t{largest} - top + (1 << 23) - 1;
  int exponent = clamped(static_cast<int>(excess >> 23), -127, 254 - static_cast<int>(top >> 23));
  if (source.search && exponent > -126)
    exponent -= Group<F>(source, 0).template best_of<2>(
        [&](int less) { return Scale{power_of_two(exponent - less)}; });
  if (largest == 0) return;
  out.u8(0, exponent + 127);
  write_codes(source, out,
              [&](float weight) { return F::Element::nearest_even(weight * power_of_two(-exponent)); });
}

// For groups of FP4 whose E4M3 scales are the block's first bytes. standard(x) is the code for a scale of x.
template <class F, class Standard>
QC_HD void encode_with_e4m3_scales(const Source& source, BlockWriter<F> out, Standard standard) {
  uint8_t codes[F::block_length];
  QC_ROLLED
  for (int g = 0; g < F::block_length / F::group_length; ++g) {
    const float* values = source.values + g * F::group_length;
    int code = static_cast<int>(standard(largest_magnitude<F::group_length>(values) / E2M1::largest()));
    if (source.search) {
      const Group<F, Levels<E2M1, 4>> group(source, g);
      const auto near = [&](int trial) { return clamped(code + static_cast<int>(nudge(trial)), 0, 0x7E); };
      code = near(
          group.template best_of<12>([&](int trial) { return Scale{e4m3_scale_to_float(near(trial))}; }));
    }
    out.u8(g, code);
    const float scale = e4m3_scale_to_float(code);
    for (int i = 0; i < F::group_length; ++i)
      codes[g * F::group_length + i] = static_cast<uint8_t>(code != 0 ? E2M1::nearest(values[i] / scale) : 0);
  }
  out.codes(codes);
}

// Regions of 128 x 128 weights in E4M3, which share a scale.
struct Fp8Tile {
  static constexpr int64_t side = 128;
  int64_t top;
  int64_t bottom;
  int64_t left;
  float scale;

  static int64_t count(int64_t rows, int64_t cols) { return ceil_div(rows, side) * (cols / side); }

  QC_HD Fp8Tile(const Source& source, int64_t index, qc_dtype scale_dtype)
      : top(index / (source.cols() / side) * side),
        bottom(smaller(top + side, source.rows())),
        left(index % (source.cols() / side) * side) {
    float largest = 0;
    for (int64_t row = top; row < bottom; ++row) {
      for (int i = 0; i < side; ++i) {
        if (const float value = source.matrix.at(row, left + i); is_finite(value))
          largest = larger(largest, fabsf(value));
      }
    }
    scale = largest / E4M3::largest();
    // The reference divides by the scale before it is rounded. That only works while f16 holds it closely.
    if (scale_dtype == QC_F16 && (scale < 0x1p-16F || scale > f16_max))
      scale = block_scale(largest, E4M3::largest());
  }

  template <class F>
  QC_HD void write_codes(const Source& source, MatrixWriter<F> out) const {
    for (int64_t row = top; row < bottom && scale != 0; ++row) {
      for (int i = 0; i < side; ++i) {
        // Any other keeps the NaN that its block was filled with.
        if (const float value = source.matrix.at(row, left + i); is_finite(value))
          out.block(row, left).u8(F::Codes::begin + i, E4M3::nearest(value / scale));
      }
    }
  }
};

}  // namespace qc::sdk
