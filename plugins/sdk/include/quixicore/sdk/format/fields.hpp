// Where a block keeps its codes. A field has `bits` per entry, starts at byte `begin`, and offers
// get(block, i) and put(block, i, entry); put expects the field's bytes to start as zeros. get takes
// anything that is indexed as bytes are.
#pragma once

#include <quixicore/sdk/numbers.hpp>

#include <type_traits>

namespace qc::sdk {

// Reads 4 or 8 entries, from an index that is a multiple of that. A field may have a quicker get_run.
template <class Field, int Count>
QC_HD void get_run(const uint8_t* block, uint32_t first, uint32_t (&entries)[Count]) {
  if constexpr (requires { Field::get_run(block, first, entries); }) {
    Field::get_run(block, first, entries);
  } else {
    QC_UNROLL
    for (int i = 0; i < Count; ++i) entries[i] = Field::get(block, static_cast<int>(first + i));
  }
}

// Entries striped over runs of `Run` bytes: a run's first `Run` entries are the lowest bits of its bytes,
// the next `Run` entries the next bits, and so on. Run = 1 is plain order, low bits first.
template <int Offset, int Bits, int Run = 1>
struct Striped {
  static constexpr int begin = Offset;
  static constexpr int bits = Bits;

  QC_HD static constexpr uint32_t byte_of(uint32_t i) {
    return Offset + i / (Run * 8 / Bits) * Run + i % Run;
  }
  QC_HD static constexpr int shift_of(uint32_t i) { return static_cast<int>(i / Run % (8 / Bits)) * Bits; }

  template <class Bytes>
  QC_HD static constexpr uint32_t get(const Bytes& block, int i) {
    return bit_field(block[byte_of(i)], shift_of(i), Bits);
  }
  QC_HD static constexpr void put(uint8_t* block, int i, uint32_t entry) {
    block[byte_of(i)] |= static_cast<uint8_t>(entry << shift_of(i));
  }

  // With a Run that is a power of two, the bytes and shifts of such entries are those of the first plus
  // constants.
  template <int Count, class = std::enable_if_t<(Run & (Run - 1)) == 0 && Count <= 8>>
  QC_HD static void get_run(const uint8_t* block, uint32_t first, uint32_t (&entries)[Count]) {
    const uint8_t* bytes = block + byte_of(first);
    QC_UNROLL
    for (int i = 0; i < Count; ++i)
      entries[i] = bit_field(bytes[byte_of(i) - Offset] >> shift_of(first), shift_of(i), Bits);
  }
};

// Every `Stride` bytes there is a little-endian integer, which from bit `FirstBit` holds `Count` entries.
template <int Offset, int Bits, int Count, int Stride, int FirstBit = 0>
struct Spaced {
  static constexpr int begin = Offset;
  static constexpr int bits = Bits;

  template <class Bytes>
  QC_HD static constexpr uint32_t get(const Bytes& block, int i) {
    const auto at = block + bit_of(i) / 8;
    const auto shift = static_cast<int>(bit_of(i) % 8);
    uint32_t window = at[0];
    if (shift + Bits > 8) window |= at[1] << 8;
    if (shift + Bits > 16) window |= at[2] << 16;
    return bit_field(window, shift, Bits);
  }
  QC_HD static constexpr void put(uint8_t* block, int i, uint32_t entry) {
    uint8_t* at = block + bit_of(i) / 8;
    const auto shift = static_cast<int>(bit_of(i) % 8);
    at[0] |= static_cast<uint8_t>(entry << shift);
    if (shift + Bits > 8) at[1] |= static_cast<uint8_t>(entry << shift >> 8);
    if (shift + Bits > 16) at[2] |= static_cast<uint8_t>(entry << shift >> 16);
  }

 private:
  QC_HD static constexpr uint32_t bit_of(uint32_t i) {
    return 8 * (Offset + i / Count * Stride) + FirstBit + i % Count * Bits;
  }
};

// Entries back to back in one little-endian integer, crossing bytes where they must.
template <int Offset, int Bits>
using BitStream = Spaced<Offset, Bits, 8, Bits>;

// Entries whose low and high bits lie in two neighbouring fields.
template <class Low, class High>
struct Joined {
  static constexpr int begin = smaller(Low::begin, High::begin);
  static constexpr int bits = Low::bits + High::bits;

  template <class Bytes>
  QC_HD static constexpr uint32_t get(const Bytes& block, int i) {
    return Low::get(block, i) | High::get(block, i) << Low::bits;
  }
  QC_HD static constexpr void put(uint8_t* block, int i, uint32_t entry) {
    Low::put(block, i, bit_field(entry, 0, Low::bits));
    High::put(block, i, entry >> Low::bits);
  }

  template <int Count>
  QC_HD static void get_run(const uint8_t* block, uint32_t first, uint32_t (&entries)[Count]) {
    uint32_t high[Count];
    sdk::get_run<Low>(block, first, entries);
    sdk::get_run<High>(block, first, high);
    QC_UNROLL
    for (int i = 0; i < Count; ++i) entries[i] |= high[i] << Low::bits;
  }
};

// Two's complement entries, presented with half the range added: 8-bit ones go with Integer<128>.
template <class Field>
struct TwosComplement {
  static constexpr int begin = Field::begin;
  static constexpr int bits = Field::bits;
  static constexpr uint32_t sign = 1U << (bits - 1);

  template <class Bytes>
  QC_HD static constexpr uint32_t get(const Bytes& block, int i) {
    return Field::get(block, i) ^ sign;
  }
  QC_HD static constexpr void put(uint8_t* block, int i, uint32_t entry) {
    Field::put(block, i, entry ^ sign);
  }
};

}  // namespace qc::sdk
