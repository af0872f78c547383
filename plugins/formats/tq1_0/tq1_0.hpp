// ggml's TQ1_0: five ternary digits in a byte. Preparing gives each digit two bits.
#pragma once

#include <quixicore/sdk/ggml/rounded.hpp>

namespace qc::formats {
using namespace sdk;

// A byte is a fraction of 256, and its digits are the first five of that in base 3; the last 4 bytes use
// four.
struct Trits {
  static constexpr int begin = 0;
  static constexpr int bits = 2;

  QC_HD static uint32_t get(const uint8_t* block, int i) {
    return (block[byte_of(i)] * power_of_three(digit_of(i)) & 255) * 3 >> 8;
  }
  QC_HD static void put(uint8_t* block, int i, uint32_t digit) {
    uint8_t& byte = block[byte_of(i)];
    byte = least_byte((byte * 243U >> 8) + digit * power_of_three(4 - digit_of(i)));
  }

  // Every four from a multiple of four are the same digit of neighbouring bytes.
  template <int Count>
  QC_HD static void get_run(const uint8_t* block, uint32_t first, uint32_t (&digits)[Count]) {
    QC_UNROLL
    for (int four = 0; four < Count; four += 4) {
      const uint8_t* bytes = block + byte_of(first + four);
      const uint32_t power = power_of_three(digit_of(first + four));
      QC_UNROLL
      for (int i = 0; i < 4; ++i) digits[four + i] = (bytes[i] * power & 255) * 3 >> 8;
    }
  }

  // Of those whose five digits make this number.
  QC_HD static uint8_t least_byte(uint32_t number) {
    return static_cast<uint8_t>((number * 256 + 242) / 243);
  }

 private:
  QC_HD static uint32_t byte_of(uint32_t i) { return i < 160 ? i % 32 : i < 240 ? 32 + i % 16 : 48 + i % 4; }
  QC_HD static uint32_t digit_of(uint32_t i) { return i < 160 ? i / 32 : i < 240 ? i / 16 - 10 : i / 4 - 60; }
  QC_HD static uint32_t power_of_three(uint32_t exponent) { return 0x511B090301ULL >> 8 * exponent & 255; }
};

// Several bytes have the same digits. So that any block survives preparing, these bits say how far each
// lies above the least of them: one bit for a byte of five digits, and two for a byte of four.
struct TritExcess {
  static constexpr int bits = 1;

  QC_HD static uint32_t get(const uint8_t* block, int i) {
    const uint32_t byte = block[byte_of(i)];
    return (byte - Trits::least_byte(i < 48 ? byte * 243 >> 8 : (byte * 81 >> 8) * 3)) >> place_of(i) & 1;
  }
  QC_HD static void put(uint8_t* block, int i, uint32_t bit) { block[byte_of(i)] += bit << place_of(i); }

 private:
  QC_HD static int byte_of(int i) { return i < 48 ? i : 24 + i / 2; }
  QC_HD static int place_of(int i) { return i < 48 ? 0 : i % 2; }
};

struct TQ1_0 {
  static constexpr int block_length = 256;
  static constexpr int block_bytes = 54;
  static constexpr int group_length = 256;
  using Codes = Trits;
  using Element = Integer<1>;
  static constexpr int used_codes = 3;
  using Spare = TritExcess;
  static constexpr int spare_count = 56;
  static constexpr int code_bytes = 52;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(52)}; }

  QC_HD static void encode(const Source& source, BlockWriter<TQ1_0> out) {
    ggml::encode_ternary(source, out, 52);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::TQ1_0);
