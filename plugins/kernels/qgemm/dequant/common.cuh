// What the decoders share. Each turns a lane's share of a k-tile into operand A of the tensor core:
//
//   Decoder(memory)            the address of its table in shared memory
//   fill(table, thread, all)   fills the table, by all the threads that will decode
//   start(corner)              by a whole warp, for each tile of rows
//   load(codes, blocks)        and for each of its k-tiles
//   decode(step, a)            columns 16 * step to 16 * step + 15; `step` is a constant after unrolling
//
// It returns (value - centre) / gain. The group's scale and offset make up for both.
#pragma once

#include <kernels/qgemm/int8_rule.hpp>
#include <quixicore/sdk/cuda/shared.cuh>

namespace qc::kernels {

// What a kernel can do to make decoding cheaper.
enum class DequantMode {
  none,
  permuted_k,  // It loads x in the order of K that suits the decoder.
  unscaled,    // It also applies scales in f32, where halving one loses nothing.
};

struct DecoderDefaults {
  static constexpr float centre = 0;
  static constexpr float gain = 1;
  // When set, lane t of a quad has octet t of every two steps, and x must be permuted likewise.
  static constexpr bool permutes_k = false;

  // What is left in the values of a step's register of that index, in DequantMode::unscaled.
  QC_DEVICE static constexpr float excess(int /*index*/) { return 0; }

  QC_DEVICE static void fill(uint8_t* /*table*/, int /*thread*/, int /*threads*/) {}
  QC_DEVICE static void start(const Place& /*corner*/) {}
};

// The blocks of a tile in shared memory. Rows and columns count from its corner.
template <class F>
struct TileBlocks {
  using L = Layout<F>;
  const uint8_t* sides;
  Place corner;
  int k_tile;

  [[nodiscard]] QC_DEVICE Block at(uint32_t row, uint32_t column) const {
    // Padding borrows the place of the last real block, so that planes are read within bounds.
    Place place = corner;
    place.row = SharesGroupsAcrossRows<F>
                    ? static_cast<uint32_t>(corner.row) / n_tile_rows * n_tile_rows
                    : smaller<uint32_t>(corner.row + row, corner.rows() - L::block_rows);
    if constexpr (L::blocks_per_k_block > 1) {
      place.column = smaller<uint32_t>(corner.column + column / F::block_length * F::block_length,
                                       corner.cols() - F::block_length);
    }
    return L::block(place, sides, row, column);
  }
};

// A lane's words of a PairPacking.
template <class Packing>
struct LaneWords {
  uint32_t of[Packing::words_per_lane];

  QC_DEVICE void load(const uint8_t* codes) {
    QC_UNROLL
    for (int word = 0; word + 4 <= Packing::words_per_lane; word += 4) {
      const uint4 run = *reinterpret_cast<const uint4*>(codes + Packing::word_offset(lane_index(), word));
      of[word] = run.x;
      of[word + 1] = run.y;
      of[word + 2] = run.z;
      of[word + 3] = run.w;
    }
    if constexpr (Packing::words_per_lane % 4 != 0) {
      constexpr int word = Packing::words_per_lane - 2;
      const uint2 run = *reinterpret_cast<const uint2*>(codes + Packing::word_offset(lane_index(), word));
      of[word] = run.x;
      of[word + 1] = run.y;
    }
  }
};

// `bits` ones from bit `place` up, in both halves.
QC_DEVICE constexpr uint32_t pair_mask(int bits, int place) {
  return (((1U << bits) - 1) << place) * 0x10001U;
}

// Byte i of the result is the byte of (a, b) that the selector's hexadecimal digit i numbers.
QC_DEVICE uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selector) {
  uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(selector));
  return result;
}

// Four 16-bit floats, with their low bytes in one word and their high bytes in another.
struct BytePlanes {
  uint32_t low;
  uint32_t high;

  QC_DEVICE static BytePlanes of_pairs(uint32_t first, uint32_t second) {
    return {permute_bytes(first, second, 0x6420), permute_bytes(first, second, 0x7531)};
  }

  // The four, of the eight in (a, b), that the selector's low digits number.
  QC_DEVICE static BytePlanes choose(BytePlanes a, BytePlanes b, uint32_t selector) {
    return {permute_bytes(a.low, b.low, selector), permute_bytes(a.high, b.high, selector)};
  }

  [[nodiscard]] QC_DEVICE uint32_t pair(int index) const {
    return permute_bytes(low, high, index == 0 ? 0x5140 : 0x7362);
  }
};

// base + stride * (a byte of the word), in one instruction that leaves the busy logic k-block alone.
template <int Stride>
QC_DEVICE uint32_t entry_address(uint32_t base, uint32_t word, int byte) {
  return __dp4a(word, static_cast<uint32_t>(Stride) << 8 * byte, base);
}

// Not volatile: its address comes from weights, so it cannot move above the wait for the table.
QC_DEVICE uint32_t load_entry(uint32_t address) {
  uint32_t entry;
  asm("ld.shared.b32 %0, [%1];" : "=r"(entry) : "r"(address));
  return entry;
}

// entry(index) gives 16 bytes, which repeat an entry that is shorter.
template <int Entries, int Stride, class Entry>
QC_DEVICE void fill_with_copies(uint8_t* table, int thread, int threads, Entry entry) {
  constexpr int chunks = Stride / 16;
#pragma unroll 2
  for (int index = thread; index < Entries; index += threads) {
    const uint4 bytes = entry(index);
    // Neighbouring lanes start at different chunks, and so in different banks.
    QC_UNROLL
    for (int i = 0; i < chunks; ++i)
      reinterpret_cast<uint4*>(table)[index * chunks + (i ^ (index * chunks / 8 & (chunks - 1)))] = bytes;
  }
}

}  // namespace qc::kernels
