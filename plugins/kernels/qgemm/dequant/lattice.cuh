// Decoders that look up rows of a lattice. LatticePacking says which lane reads which code.
#pragma once

#include <kernels/qgemm/dequant/common.cuh>

namespace qc::kernels {

// The largest power of two that leaves no level below 1. Dividing by it keeps scales, which are often an
// f16 subnormal over that power, exact in f16.
template <class Levels>
constexpr float lattice_gain() {
  float least = 65536;
  for (const float level : Levels::array.entries) least = smaller(least, larger(level, -level));
  float gain = 1;
  while (2 * gain <= least) gain *= 2;
  return gain;
}

template <class F, class T>
class LatticeDecoder : public DecoderDefaults {
 protected:
  using Packing = PackingOf<F>;
  using Levels = typename F::Element::Levels;
  using Rows = typename F::Element::Rows;
  static constexpr int sign_bits = code_run<F>.sign_bits;
  static constexpr int high_bits = Packing::high_bits;

 public:
  // The low byte of 1 in f16 is zero, as is that of 2 in bf16, which saves looking it up.
  static constexpr bool is_ternary = Levels::count == 3 && Levels::array.entries[0] == -1 &&
                                     Levels::array.entries[1] == 0 &&
                                     Levels::array.entries[Levels::count - 1] == 1;
  static constexpr float gain = is_ternary && T::dtype == QC_BF16 ? 0.5F : lattice_gain<Levels>();

 protected:
  template <int Index>
  static constexpr float level = Levels::array.entries[smaller(Index, Levels::count - 1)] / gain;

  // The values of the low four digits.
  QC_DEVICE static BytePlanes expand(uint32_t digits) {
    const auto low = BytePlanes::of_pairs(T::pack(level<0>, level<1>), T::pack(level<2>, level<3>));
    if constexpr (is_ternary) return {0, permute_bytes(low.high, 0, digits)};
    if constexpr (Levels::count <= 4) return BytePlanes::choose(low, low, digits);
    return BytePlanes::choose(
        low, BytePlanes::of_pairs(T::pack(level<4>, level<5>), T::pack(level<6>, level<7>)), digits);
  }

  // The high bits of a reader's eight codes, for a width of 8.
  QC_DEVICE static uint32_t load_high_bits(const uint8_t* codes, int reader) {
    const uint8_t* high = codes + Packing::high_offset;
    if constexpr (high_bits == 3) {
      const uint8_t* words = high + reader * 3 / 4 * 4;
      return __funnelshift_r(word_at(words), word_at(words + 4), reader * 24);
    }
    if constexpr (high_bits == 4) return word_at(high + 4 * reader);
    if constexpr (high_bits == 2) return reinterpret_cast<const uint16_t*>(high)[reader];
    return high_bits == 1 ? high[reader] : 0;
  }

  // base + 256 * Stride * (the high bits that start at bit `first`).
  template <int Stride>
  QC_DEVICE static uint32_t part_address(uint32_t base, uint32_t high, int first) {
    if constexpr (high_bits == 0) return base;
    // Masked where they lie, so that one multiply-add both moves and adds them.
    const int place = first % (high_bits == 3 ? 9 : 8);
    uint32_t address;
    asm("mad.lo.u32 %0, %1, %2, %3;"
        : "=r"(address)
        : "r"(high >> (first - place) & ((1U << high_bits) - 1) << place), "r"(256 * Stride >> place),
          "r"(base));
    return address;
  }

  QC_DEVICE void load_signs(const uint8_t* codes) {
    if constexpr (sign_bits > 0) {
      // Planes 2t and 2t + 1, and for seven signs the one before them.
      const int t = lane_index() % 4;
      const uint8_t* own = codes + Packing::plane_offset(2 * t, lane_index() / 4);
      constexpr int to_next = Packing::plane_offset(1, 0) - Packing::plane_offset(0, 0);
      constexpr int to_previous = Packing::plane_offset(1, 0) - Packing::plane_offset(2, 0);
      uint32_t even = word_at(own);
      uint32_t odd = word_at(own + to_next);
      if constexpr (sign_bits == 7) {
        odd = even ^ (t < 3 ? odd : 0);
        even ^= t > 0 ? word_at(own + to_previous) : 0;
      }
      signs_[0] = permute_bytes(even, odd, 0x5410);
      signs_[1] = permute_bytes(even, odd, 0x7632);
    }
  }

  QC_DEVICE void apply_signs(int step, uint32_t (&a)[4]) const {
    if constexpr (sign_bits > 0) {
      QC_UNROLL
      for (int i = 0; i < 4; ++i) a[i] ^= signs_[step / 4] << (15 - step % 4 * 4 - i) & 0x80008000U;
    }
  }

 private:
  uint32_t signs_[2];
};

// A row of 8 values is just what ldmatrix deals to a quad, so one instruction decodes a whole step.
template <class F, class T, int Budget>
class OctetDecoder : public LatticeDecoder<F, T> {
  using Base = LatticeDecoder<F, T>;
  static constexpr int stride = table_shape_of<F>(Budget).stride();

 public:
  QC_DEVICE explicit OctetDecoder(uint32_t table) : own_copy_(table + lane_index() * 16 % stride) {}

  QC_DEVICE static void fill(uint8_t* table, int thread, int threads) {
    fill_with_copies<Base::Rows::count, stride>(table, thread, threads, [](uint32_t index) -> uint4 {
      const uint32_t digits = Base::Rows::at(index);
      const BytePlanes first = Base::expand(digits);
      const BytePlanes last = Base::expand(digits >> 16);
      return {first.pair(0), first.pair(1), last.pair(0), last.pair(1)};
    });
  }

  QC_DEVICE void load(const uint8_t* codes, const TileBlocks<F>& /*blocks*/) {
    low_ = reinterpret_cast<const uint2*>(codes)[lane_index()];
    high_ = Base::load_high_bits(codes, lane_index());
    this->load_signs(codes);
  }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    const uint32_t part = Base::template part_address<stride>(own_copy_, high_, step * Base::high_bits);
    load_matrices(a, entry_address<stride>(part, step < 4 ? low_.x : low_.y, step % 4));
    this->apply_signs(step, a);
  }

 private:
  uint32_t own_copy_;
  uint2 low_;
  uint32_t high_;
};

// For tables too large to copy. A word of digits costs a third of the bank conflicts that a row of values
// does. Each lane of a quad looks up one of four octets, and they trade bytes to get a pair of each,
// unless the kernel may permute K.
template <class F, class T, DequantMode Mode>
class DigitDecoder : public LatticeDecoder<F, T> {
  using Base = LatticeDecoder<F, T>;
  // 2 and -2 are the top two bits of either dtype, so a shift and a mask give a pair of ternary values.
  static constexpr bool masks = Mode == DequantMode::unscaled && !HasSigns<F> && Base::is_ternary;

 public:
  static constexpr bool permutes_k = Mode != DequantMode::none && !HasSigns<F>;
  static constexpr float gain = masks ? 0.5F : Base::gain;

  QC_DEVICE explicit DigitDecoder(uint32_t table) : table_(table) {}

  QC_DEVICE static void fill(uint8_t* table, int thread, int threads) {
#pragma unroll 8
    for (int index = thread; index < Base::Rows::count; index += threads)
      reinterpret_cast<uint32_t*>(table)[index] =
          masks ? top_bits(Base::Rows::at(index)) : Base::Rows::at(index);
  }

  QC_DEVICE void load(const uint8_t* codes, const TileBlocks<F>& /*blocks*/) {
    const int odd_step = lane_index() / 2 % 2;
    QC_UNROLL
    for (int row = 0; row < 2; ++row) {
      const int reader = lane_index() % 2 * 16 + pair_row(lane_index(), row);
      const uint2 both_steps = reinterpret_cast<const uint2*>(codes)[reader];
      const uint32_t low = permute_bytes(both_steps.x, both_steps.y, odd_step != 0 ? 0x7531 : 0x6420);
      const uint32_t high = Base::load_high_bits(codes, reader) >> odd_step * Base::high_bits;
      QC_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint32_t part = Base::template part_address<4>(table_, high, 2 * i * Base::high_bits);
        const uint32_t digits = load_entry(entry_address<4>(part, low, i));
        digits_[row][i] = permutes_k ? digits : transposed(digits);
      }
    }
    this->load_signs(codes);
  }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    QC_UNROLL
    for (int row = 0; row < 2; ++row) {
      const uint32_t digits = digits_[row][step / 2];
      const BytePlanes values = Base::expand(digits >> step % 2 * 16);
      QC_UNROLL
      for (int i = 0; i < 2; ++i)
        a[row + 2 * i] = masks ? digits << (step % 2 * 4 + 2 * i) & 0xC000C000U : values.pair(i);
    }
    this->apply_signs(step, a);
  }

 private:
  // The even digits' values go down from the top of the low half, and the odd ones' from that of the high.
  QC_DEVICE static uint32_t top_bits(uint32_t digits) {
    constexpr uint32_t of_digit = 0b01'00'11;
    uint32_t word = 0;
    QC_UNROLL
    for (int i = 0; i < 8; ++i)
      word |= bit_field(of_digit, 2 * bit_field(digits, 4 * i, 2), 2) << (i % 2 * 16 + 14 - i / 2 * 2);
    return word;
  }

  // Byte j of lane t becomes byte t of lane j, within a quad.
  QC_DEVICE static uint32_t transposed(uint32_t bytes) {
    bytes = permute_bytes(bytes, __shfl_xor_sync(~0U, bytes, 1), (lane_index() & 1) != 0 ? 0x3715 : 0x6240);
    return permute_bytes(bytes, __shfl_xor_sync(~0U, bytes, 2), (lane_index() & 2) != 0 ? 0x3276 : 0x5410);
  }

  uint32_t table_;
  uint32_t digits_[2][4];
};

// For a width of 4: a lane looks up just its own pair of the row.
template <class F, class T, int Budget>
class QuadDecoder : public LatticeDecoder<F, T> {
  using Base = LatticeDecoder<F, T>;
  static constexpr int stride = table_shape_of<F>(Budget).stride();

 public:
  QC_DEVICE explicit QuadDecoder(uint32_t table) : own_copy_(table + lane_index() * 4 % stride) {}

  QC_DEVICE static void fill(uint8_t* table, int thread, int threads) {
    fill_with_copies<Base::Rows::count, stride>(table, thread, threads, [](uint32_t index) -> uint4 {
      const BytePlanes row = Base::expand(Base::Rows::at(index));
      return {row.pair(0), row.pair(1), row.pair(0), row.pair(1)};
    });
  }

  QC_DEVICE void load(const uint8_t* codes, const TileBlocks<F>& /*blocks*/) {
    const int reader = lane_index() / 2;
    QC_UNROLL
    for (int half = 0; half < 2; ++half)
      low_[half] = *reinterpret_cast<const uint4*>(codes + Base::Packing::low_offset(reader, 16 * half));
    if constexpr (Base::high_bits > 0) high_ = word_at(codes + Base::Packing::high_offset + 4 * reader);
    this->load_signs(codes);
  }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    const uint4& run = low_[step / 4];
    const uint32_t low = step % 4 < 2 ? (step % 2 == 0 ? run.x : run.y) : (step % 2 == 0 ? run.z : run.w);
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (Base::high_bits == 0) {
        a[i] = load_entry(entry_address<stride>(own_copy_, low, i));
      } else {
        const uint32_t two_codes = BytePlanes{low, high_ >> step & 0x01010101U}.pair(i / 2);
        a[i] = load_entry(__dp2a_lo(two_codes, static_cast<uint32_t>(stride) << i % 2 * 8, own_copy_));
      }
    }
    this->apply_signs(step, a);
  }

 private:
  uint32_t own_copy_;
  uint4 low_[2];
  uint32_t high_;
};

}  // namespace qc::kernels
