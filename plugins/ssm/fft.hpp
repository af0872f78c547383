// A complex FFT in place, in passes of up to 16 points that a thread holds. The forward transform leaves the
// frequencies in bit-reversed order and the inverse takes them so, which a convolution never needs to undo.
#pragma once

#include <quixicore/sdk/numbers.hpp>

namespace qc::ssm {
using namespace sdk;

struct alignas(8) Complex {
  float re, im;

  [[nodiscard]] QC_HD Complex conjugate() const { return {re, -im}; }
  [[nodiscard]] QC_HD Complex times_i() const { return {-im, re}; }
  QC_HD Complex operator+(Complex other) const { return {re + other.re, im + other.im}; }
  QC_HD Complex operator-(Complex other) const { return {re - other.re, im - other.im}; }
  QC_HD Complex operator*(float factor) const { return {re * factor, im * factor}; }
  QC_HD Complex operator*(Complex other) const {
    return {fmaf(re, other.re, -im * other.im), fmaf(re, other.im, im * other.re)};
  }
};

// exp(-2 pi i * count / 2^bits)
QC_HD Complex root_of_unity(int count, int bits) {
  const float half_turns = -static_cast<float>(count) * power_of_two(1 - bits);
#ifdef __CUDA_ARCH__
  Complex root;
  sincospif(half_turns, &root.im, &root.re);
  return root;
#else
  return {static_cast<float>(cos(M_PI * half_turns)), static_cast<float>(sin(M_PI * half_turns))};
#endif
}

QC_HD constexpr uint32_t reversed_bits(uint32_t word, int bits) {
  word = (word >> 1 & 0x55555555U) | (word & 0x55555555U) << 1;
  word = (word >> 2 & 0x33333333U) | (word & 0x33333333U) << 2;
  word = (word >> 4 & 0x0F0F0F0FU) | (word & 0x0F0F0F0FU) << 4;
  word = (word >> 8 & 0x00FF00FFU) | (word & 0x00FF00FFU) << 8;
  return bits == 0 ? 0 : (word >> 16 | word << 16) >> (32 - bits);
}

// By so many sixteenths of a turn, fewer than eight. The forward transform turns clockwise.
template <bool IsInverse>
QC_HD Complex turned(Complex x, int sixteenths) {
  if (sixteenths >= 4) x = IsInverse ? x.times_i() : Complex{x.im, -x.re};
  const int rest = sixteenths % 4;
  if (rest == 0) return x;
  const float cosine = rest == 1 ? 0.92387953251F : rest == 2 ? 0.70710678119F : 0.38268343237F;
  const float sine = rest == 3 ? 0.92387953251F : rest == 2 ? 0.70710678119F : 0.38268343237F;
  return x * Complex{cosine, IsInverse ? sine : -sine};
}

template <int Levels, bool IsInverse>
QC_HD void transform_held(Complex (&x)[1 << Levels]) {
  QC_UNROLL
  for (int level = 0; level < Levels; ++level) {
    const int distance = 1 << (IsInverse ? level : Levels - 1 - level);
    QC_UNROLL
    for (int i = 0; i < 1 << Levels; ++i) {
      if ((i & distance) != 0) continue;
      const int sixteenths = i % distance * 8 / distance;
      const Complex other = IsInverse ? turned<true>(x[i | distance], sixteenths) : x[i | distance];
      x[i | distance] = IsInverse ? x[i] - other : turned<false>(x[i] - other, sixteenths);
      x[i] = x[i] + other;
    }
  }
}

template <int Levels>
QC_HD void apply_twiddles(Complex (&x)[1 << Levels], Complex root) {
  Complex powers[1 << Levels] = {{1, 0}, root};
  QC_UNROLL
  for (int k = 1; k < 1 << Levels; ++k) {
    if (k > 1) powers[k] = powers[k / 2] * powers[k - k / 2];
    x[reversed_bits(k, Levels)] = x[reversed_bits(k, Levels)] * powers[k];
  }
}

// The points lie 2^apart from each other. A thread group has for_each(count, body) and sync().
template <int Levels, bool IsInverse, class ThreadGroup, class Load, class Store>
QC_HD void transform_pass(const ThreadGroup& cg, int bits, int apart, Load load, Store store) {
  cg.for_each(1 << (bits - Levels), [&](int index) {
    const int offset = index & ((1 << apart) - 1);
    const int first = (index - offset) << Levels | offset;
    Complex x[1 << Levels];
    QC_UNROLL
    for (int i = 0; i < 1 << Levels; ++i) x[i] = load(first + (i << apart));
    if (!IsInverse) transform_held<Levels, false>(x);
    if (apart > 0) apply_twiddles<Levels>(x, root_of_unity(IsInverse ? -offset : offset, apart + Levels));
    if (IsInverse) transform_held<Levels, true>(x);
    QC_UNROLL
    for (int i = 0; i < 1 << Levels; ++i) store(first + (i << apart), x[i]);
  });
  cg.sync();
}

// 2^bits points, at least two, with a gap after every 16 to keep the last pass's threads in different banks.
struct Transform {
  Complex* points;
  int bits;

  QC_HD static int64_t size(int bits) { return (int64_t{17} << bits) / 16; }
  QC_HD Complex& operator[](int index) const { return points[index + (index >> 4)]; }

  // The first pass takes its points from load(index).
  template <class ThreadGroup, class Load>
  QC_HD void forward(const ThreadGroup& cg, Load load) const {
    outer_pass<false>(cg, load, in_place());
    QC_ROLLED
    for (int apart = inner_levels() - 4; apart >= 0; apart -= 4)
      transform_pass<4, false>(cg, bits, apart, in_place(), in_place());
  }

  // Without dividing by the count of points.
  template <class ThreadGroup, class Store>
  QC_HD void inverse(const ThreadGroup& cg, Store store) const {
    QC_ROLLED
    for (int apart = 0; apart < inner_levels(); apart += 4)
      transform_pass<4, true>(cg, bits, apart, in_place(), in_place());
    outer_pass<true>(cg, in_place(), store);
  }

 private:
  struct Access {
    const Transform& of;

    QC_HD Complex operator()(int index) const { return of[index]; }
    QC_HD void operator()(int index, Complex value) const { of[index] = value; }
  };

  [[nodiscard]] QC_HD Access in_place() const { return {*this}; }
  [[nodiscard]] QC_HD int inner_levels() const { return (bits - 1) / 4 * 4; }

  template <bool IsInverse, class ThreadGroup, class Load, class Store>
  QC_HD void outer_pass(const ThreadGroup& cg, Load load, Store store) const {
    const int apart = inner_levels();
    if (bits - apart == 1) transform_pass<1, IsInverse>(cg, bits, apart, load, store);
    if (bits - apart == 2) transform_pass<2, IsInverse>(cg, bits, apart, load, store);
    if (bits - apart == 3) transform_pass<3, IsInverse>(cg, bits, apart, load, store);
    if (bits - apart == 4) transform_pass<4, IsInverse>(cg, bits, apart, load, store);
  }
};

}  // namespace qc::ssm
