// How prepared weights hold the codes of a k-tile: 16 rows by 128 columns, which are operand A of eight
// m16k16 tensor-core steps, the same for mma.sync and wgmma. Rows and columns count from the k-tile's corner.
#pragma once

#include <quixicore/sdk/format/traits.hpp>

namespace qc::kernels {
using namespace sdk;
using namespace sdk::detail;

inline constexpr int tile_rows = 16;
inline constexpr int k_tile_cols = 128;
inline constexpr int steps_per_k_tile = 8;

// The tensor core gives a lane 32 pairs of neighbouring weights, four in each step. With g = lane / 4 and
// t = lane % 4, these are their numbers:
//
//                       step 0                      step 1
//   columns     2t, 2t+1   2t+8, 2t+9  |  2t+16, 2t+17   2t+24, 2t+25  | ...
//   row g          0           2       |       4              6        |
//   row g + 8      1           3       |       5              7        |
//
// The two functions give a pair's row and first column.
inline constexpr int pairs_per_lane = 32;
QC_HD constexpr int pair_row(int lane, int pair) { return lane / 4 + pair % 2 * 8; }
QC_HD constexpr int pair_column(int lane, int pair) { return pair / 2 * 8 + lane % 4 * 2; }

// A row of a tile, in the two parts that matter to a packing.
struct TileRow {
  uint32_t half;
  uint32_t quad;  // the lanes that have it

  QC_HD constexpr TileRow(uint32_t upper_or_lower, uint32_t within) : half(upper_or_lower), quad(within) {}
  QC_HD constexpr TileRow(uint32_t row) : half(row / 8), quad(row % 8) {}
  [[nodiscard]] QC_HD constexpr uint32_t number() const { return 8 * half + quad; }
};

QC_HD uint32_t word_at(const uint8_t* bytes) { return *reinterpret_cast<const uint32_t*>(bytes); }

// A lane's words hold its own pairs. For decoding by arithmetic, the first of each pair is in a bit stream
// through the words' low halves and the second in their high halves, so one mask extracts a pair. For
// decoding by table the two are `Adjacent` in one stream, so together they are an index.
template <int Bits, bool Adjacent>
struct PairPacking {
  static constexpr int words_per_lane = 2 * Bits;
  static constexpr int k_tile_bytes = 32 * 4 * words_per_lane;

  // A lane's words come in runs of four, so that a warp loads 512 contiguous bytes; odd widths end in a
  // run of two.
  QC_HD static constexpr int run_bytes(int word) {
    return Bits % 2 == 0 || word < words_per_lane - 2 ? 16 : 8;
  }
  QC_HD static constexpr int word_offset(int lane, int word) {
    return (word >> 2) * 512 + lane * run_bytes(word) + (word & 3) * 4;
  }

  // Up to 8, from a column that is a multiple of their count. They are the same pair of neighbouring lanes.
  template <int Count>
  QC_HD static void codes(const uint8_t* k_tile, TileRow row, uint32_t column, uint32_t (&out)[Count]) {
    constexpr uint32_t width = Adjacent ? 32 : 16;
    constexpr uint32_t length = Adjacent ? 2 * Bits : Bits;
    const uint32_t first_bit = (column / 8 * 2 + row.half) * length;
    const uint32_t shift = first_bit % width;
    const uint32_t mask = Adjacent ? ~0U : (0xFFFFU >> shift) * 0x10001U;
    const auto lane = static_cast<int>(row.quad * 4 + column % 8 / 2);
    const auto word = static_cast<int>(first_bit / width);
    const int next = smaller(word + 1, words_per_lane - 1);
    QC_UNROLL
    for (int i = 0; i < Count; i += 2) {
      uint32_t pair = word_at(k_tile + word_offset(lane, word) + i / 2 * run_bytes(word)) >> shift;
      if constexpr (width % length != 0) {
        const uint32_t rest = word_at(k_tile + word_offset(lane, next) + i / 2 * run_bytes(next))
                              << 1 << (width - 1 - shift);
        pair = Adjacent ? pair | rest : (pair & mask) | (rest & ~mask);
      }
      out[i] = bit_field(pair, 0, Bits);
      out[i + 1] = bit_field(pair, Adjacent ? Bits : 16, Bits);
    }
  }

  QC_HD static uint32_t code(const uint8_t* k_tile, TileRow row, uint32_t column) {
    uint32_t pair[2];
    codes(k_tile, row, column & ~1U, pair);
    return column % 2 == 0 ? pair[0] : pair[1];
  }

  // `from` has code(row, column).
  template <class Codes>
  QC_HD static void pack(uint8_t* k_tile, int lane, const Codes& from) {
    uint64_t streams[2] = {};
    int filled = 0;
    int word = 0;
    QC_ROLLED
    for (int pair = 0; pair < pairs_per_lane; ++pair) {
      const uint64_t first = from.code(pair_row(lane, pair), pair_column(lane, pair));
      const uint64_t second = from.code(pair_row(lane, pair), pair_column(lane, pair) + 1);
      streams[0] |= Adjacent ? (first | second << Bits) << 2 * filled : first << filled;
      streams[1] |= second << filled;
      filled += Bits;
      if (filled < 16) continue;
      *reinterpret_cast<uint32_t*>(k_tile + word_offset(lane, word++)) =
          static_cast<uint32_t>(Adjacent ? streams[0] : (streams[0] & 0xFFFFU) | streams[1] << 16);
      streams[0] >>= Adjacent ? 32 : 16;
      streams[1] >>= 16;
      filled -= 16;
    }
  }
};

// For a lattice:  | each code's low byte | the codes' high bits | planes of signs |
//
// Codes are dealt to the readers that look them up. With a width of 8 a reader is a lane, which gives
// ldmatrix one address in each step. With a width of 4 it is two lanes, which each take a pair of the row.
//
// A plane has a word for each quad of lanes, with the sign of one position in each of the quad's 32 octets.
// Seven signs are kept as their running parities, so that each of the eight is the XOR of two planes.
template <int Bits, int Width, int SignBits>
struct LatticePacking {
  static constexpr int count = tile_rows * k_tile_cols / Width;
  static constexpr int codes_per_reader = Width == 8 ? 8 : 32;
  static constexpr int high_bits = Bits - 8;
  static constexpr int high_offset = count;
  static constexpr int signs_offset = high_offset + count * high_bits / 8;
  static constexpr int k_tile_bytes = signs_offset + 32 * SignBits;

  // Readers load 16 bytes at most, from places that follow each other.
  QC_HD static constexpr uint32_t low_offset(uint32_t reader, uint32_t slot) {
    return Width == 8 ? reader * 8 + slot : slot / 16 * 256 + reader * 16 + slot % 16;
  }

  QC_HD static constexpr int plane_offset(int plane, int quad) {
    return signs_offset + plane % 2 * 128 + plane / 2 * 32 + quad * 4;
  }

  // Within a reader's high bits. With a width of 4, those of one step can be masked out as four bytes.
  QC_HD static constexpr uint32_t high_position(uint32_t slot) {
    return Width == 8 ? slot * high_bits : slot % 4 * 8 + slot / 4;
  }

  QC_HD static uint32_t code(const uint8_t* k_tile, TileRow row, uint32_t column) {
    const uint32_t reader = Width == 8 ? column / 8 % 2 * 16 + row.number() : row.quad * 2 + column / 4 % 2;
    const uint32_t slot = Width == 8 ? column / 16 : column / 8 * 2 + row.half;
    const uint32_t low = k_tile[low_offset(reader, slot)];
    if constexpr (high_bits == 0) {
      return low;
    } else {
      const auto entry = static_cast<int>(reader * codes_per_reader + high_position(slot) / high_bits);
      return low | BitStream<high_offset, high_bits>::get(k_tile, entry) << 8;
    }
  }

  // As the format stores them, for the octet that holds this column.
  QC_HD static uint32_t signs(const uint8_t* k_tile, TileRow row, uint32_t column) {
    uint32_t bits = 0;
    QC_UNROLL
    for (int plane = 0; plane < SignBits; ++plane)
      bits = 2 * bits + (word_at(k_tile + plane_offset(SignBits - 1 - plane, 0) + row.quad * 4) >>
                             (column / 8 * 2 + row.half) &
                         1);
    return SignBits == 7 ? (bits ^ bits << 1) & 0x7F : bits;
  }

  // `from` has code(row, column) and signs(row, column).
  template <class Codes>
  QC_HD static void pack(uint8_t* k_tile, int lane, const Codes& from) {
    if (lane < count / codes_per_reader) pack_codes(k_tile, lane, from);
    if constexpr (SignBits > 0) pack_signs(k_tile, lane, from);
  }

 private:
  template <class Codes>
  QC_HD static void pack_codes(uint8_t* k_tile, int reader, const Codes& from) {
    uint32_t high = 0;
    QC_ROLLED
    for (int slot = 0; slot < codes_per_reader; ++slot) {
      const uint32_t code = Width == 8 ? from.code(reader % 16, 16 * slot + reader / 16 * 8)
                                       : from.code(pair_row(2 * reader, slot), slot / 2 * 8 + reader % 2 * 4);
      k_tile[low_offset(reader, slot)] = static_cast<uint8_t>(code);
      high |= code >> 8 << high_position(slot);
    }
    constexpr int high_bytes = codes_per_reader * high_bits / 8;
    for (int i = 0; i < high_bytes; ++i)
      k_tile[high_offset + reader * high_bytes + i] = static_cast<uint8_t>(high >> 8 * i);
  }

  template <class Codes>
  QC_HD static void pack_signs(uint8_t* k_tile, int lane, const Codes& from) {
    const int first = lane % 4 * 2;
    uint32_t planes[2] = {};
    QC_ROLLED
    for (int pair = 0; pair < pairs_per_lane; ++pair) {
      uint32_t bits = from.signs(pair_row(lane, pair), pair_column(lane, pair));
      for (int distance = 1; SignBits == 7 && distance < 8; distance *= 2) bits ^= bits << distance;
      planes[0] |= bit_field(bits, first, 1) << pair;
      planes[1] |= bit_field(bits, first + 1, 1) << pair;
    }
    *reinterpret_cast<uint32_t*>(k_tile + plane_offset(first, lane / 4)) = planes[0];
    if (first + 1 < SignBits)
      *reinterpret_cast<uint32_t*>(k_tile + plane_offset(first + 1, lane / 4)) = planes[1];
  }
};

// For a format that decodes whole blocks, which stay together as side bytes.
struct NoPacking {
  static constexpr int k_tile_bytes = 0;
};

}  // namespace qc::kernels
