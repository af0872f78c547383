// FFT convolution. A real row is transformed as half as many complex points, with its even samples as the
// real parts, so no row meets another's values. The transforms of the even and odd samples are then taken
// apart, multiplied by the filter's, and put together again.
#pragma once

#include <kernels/rowwise/job.hpp>

#include <bit>

#include "fft.hpp"

namespace qc::ssm {
using namespace kernels;

// One frequency of the even samples, and of the odd ones.
struct alignas(16) EvenAndOdd {
  Complex even, odd;
};

// The places of a frequency and of its negative, in bit-reversed order.
struct MirroredPair {
  int first, second;

  QC_HD MirroredPair(int index, int bits) : first(index == 0 ? 0 : 1), second(first) {
    if (index == 0 || index == 1 << (bits - 1)) return;
    const int octave = 1 << (static_cast<int>(float_bits(static_cast<float>(index)) >> 23) - 127);
    first = index + octave;
    second = 6 * octave - 1 - first;
  }

  // Twice their values.
  [[nodiscard]] QC_HD EvenAndOdd apart(const Transform& transform) const {
    const Complex mirrored = transform[second].conjugate();
    return {transform[first] + mirrored, (mirrored - transform[first]).times_i()};
  }
};

struct Convolution {
  qc_dtype dtype;
  int32_t sequences, heads, length, filter_length;
  int32_t size;  // of the circle
  int bits;      // of the count of complex points
  View u, filter, y;
  EvenAndOdd* spectra;  // [head, pair]

  explicit Convolution(Arguments& in)
      : dtype(in.dtype("dtype")),
        sequences(in.extent("B")),
        heads(in.extent("H")),
        length(in.extent("L")),
        filter_length(in.extent("Lf")),
        size(checked_size(in.integer("fft_size", length))),
        bits(larger(std::countr_zero(static_cast<uint32_t>(size)) - 1, 1)),
        u(in.view("u")),
        filter(in.view("filter")),
        y(in.view("y")),
        spectra(in.workspace<EvenAndOdd>(int64_t{heads} * pairs())) {}

  [[nodiscard]] QC_HD int pairs() const { return (1 << (bits - 1)) + 1; }
  [[nodiscard]] QC_HD int64_t rows() const { return length > 0 ? int64_t{sequences} * heads : 0; }

  template <class ThreadGroup>
  QC_HD void transform_filter(const ThreadGroup& cg, Complex* memory, int64_t head) const {
    const Transform transform{memory, bits};
    const Vector row = filter.row(head);
    // The transform has at least four samples. A smaller circle is that one with its filter repeated.
    const auto sample = [&](int t) { return (t & (size - 1)) < filter_length ? row.get(t & (size - 1)) : 0; };
    transform.forward(cg, [&](int index) { return Complex{sample(2 * index), sample(2 * index + 1)}; });
    const float gain = power_of_two(-2 - bits);
    cg.for_each(pairs(), [&](int index) {
      const EvenAndOdd parts = MirroredPair(index, bits).apart(transform);
      spectra[head * pairs() + index] = {parts.even * gain, parts.odd * gain};
    });
    cg.sync();
  }

  // `known` is the dtype, which a GPU has as a constant. Neighbouring rows share a filter.
  template <class ThreadGroup>
  QC_HD void convolve(const ThreadGroup& cg, Complex* memory, int64_t row, qc_dtype known) const {
    const Transform transform{memory, bits};
    const int64_t head = row / sequences;
    const Vector from{u.row(row % sequences, head).data, known};
    const Vector to{y.row(row % sequences, head).data, known};
    const auto sample = [&](int t) { return t < length ? from.get(t) : 0; };
    transform.forward(cg, [&](int index) { return Complex{sample(2 * index), sample(2 * index + 1)}; });
    cg.for_each(pairs(), [&](int index) {
      const EvenAndOdd by = spectra[head * pairs() + index];
      const MirroredPair pair(index, bits);
      const EvenAndOdd x = pair.apart(transform);
      const Complex delay = root_of_unity(static_cast<int>(reversed_bits(pair.first, bits)), bits);
      const Complex even = x.even * by.even + x.odd * by.odd * delay;
      const Complex odd = x.even * by.odd + x.odd * by.even;
      transform[pair.second] = even.conjugate() + odd.conjugate().times_i();
      transform[pair.first] = even + odd.times_i();
    });
    cg.sync();
    transform.inverse(cg, [&](int index, Complex value) {
      if (2 * index < length) to.put(2 * index, value.re);
      if (2 * index + 1 < length) to.put(2 * index + 1, value.im);
    });
  }

 private:
  [[nodiscard]] int32_t checked_size(int64_t wanted) const {
    if (length == 0) return 1;
    if (wanted <= 1 << 24 && std::has_single_bit(static_cast<uint64_t>(wanted)) &&
        wanted >= larger(length, filter_length))
      return static_cast<int32_t>(wanted);
    throw Error(QC_INVALID_ARGUMENT, "fft_size, which is L by default, is " + std::to_string(wanted) +
                                         ", but must be a power of two from " +
                                         std::to_string(larger(length, filter_length)) +
                                         " (the longer of u and filter) to 2^24");
  }
};

template <bool OfFilters>
struct CpuConvolution : Convolution {
  using Convolution::Convolution;

  [[nodiscard]] Tasks tasks() const { return {OfFilters && rows() > 0 ? heads : rows(), 1}; }

  template <class ThreadGroup>
  void run(const ThreadGroup& cg, int64_t task) const {
    std::vector<Complex> memory(Transform::size(bits));
    OfFilters ? transform_filter(cg, memory.data(), task) : convolve(cg, memory.data(), task, dtype);
  }
};

void add_cuda_convolution(Plugin& plugin);

}  // namespace qc::ssm
