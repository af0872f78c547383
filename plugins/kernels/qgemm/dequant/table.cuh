// Decoders that look up codes of at most 4 bits.
#pragma once

#include <kernels/qgemm/dequant/common.cuh>

namespace qc::kernels {

// Two codes are the index of their pair of values, so any element costs what an integer does.
template <class F, class T>
class PairTableDecoder : public DecoderDefaults {
  static constexpr int bits = F::Codes::bits;
  static constexpr int stride = table_shape_of<F>(ampere_table_budget).stride();

 public:
  QC_DEVICE explicit PairTableDecoder(uint32_t table) : own_copy_(table + 4 * lane_index()) {}

  QC_DEVICE static void fill(uint8_t* table, int thread, int threads) {
    fill_with_copies<1 << 2 * bits, stride>(table, thread, threads, [](uint32_t index) -> uint4 {
      const uint32_t pair = T::pack(F::Element::value(index % (1 << bits)), F::Element::value(index >> bits));
      return {pair, pair, pair, pair};
    });
  }

  QC_DEVICE void load(const uint8_t* codes, const TileBlocks<F>& /*blocks*/) { words_.load(codes); }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    QC_UNROLL
    for (int i = 0; i < 4; ++i) a[i] = load_entry(address(4 * step + i));
  }

 private:
  QC_DEVICE uint32_t address(int pair) const {
    const int word = pair * 2 * bits / 32;
    const int shift = pair * 2 * bits % 32;
    if constexpr (bits == 4) {
      return entry_address<stride>(own_copy_, words_.of[word], shift / 8);
    } else {
      const uint32_t next = shift + 2 * bits > 32 ? words_.of[word + 1] : 0;
      return own_copy_ + stride * bit_field(__funnelshift_r(words_.of[word], next, shift), 0, 2 * bits);
    }
  }

  uint32_t own_copy_;
  LaneWords<PackingOf<F>> words_;
};

// The tables of a lane's two rows are in its registers.
template <class F, class T>
class CodebookDecoder : public DecoderDefaults {
 public:
  QC_DEVICE explicit CodebookDecoder(uint32_t /*memory*/) {}

  QC_DEVICE void start(const Place& corner) {
    QC_UNROLL
    for (int row = 0; row < 2; ++row) {
      // The four lanes that have a row read a quarter each.
      Place place = corner;
      place.row = smaller(corner.row + pair_row(lane_index(), row), corner.rows() - 1);
      const auto pair = [&](int code) { return T::pack(F::entry(place, code), F::entry(place, code + 1)); };
      const BytePlanes own = BytePlanes::of_pairs(pair(lane_index() % 4 * 4), pair(lane_index() % 4 * 4 + 2));
      QC_UNROLL
      for (int i = 0; i < 4; ++i)
        quarters_[row][i] = {__shfl_sync(~0U, own.low, i, 4), __shfl_sync(~0U, own.high, i, 4)};
    }
  }

  QC_DEVICE void load(const uint8_t* codes, const TileBlocks<F>& /*blocks*/) { words_.load(codes); }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    const uint32_t by_row = permute_bytes(words_.of[step], 0, 0x3120);
    const uint32_t within_half = by_row & 0x77777777U;
    const uint32_t which_half = mask_or(by_row >> 1, 0x44444444U, 0x32103210U);
    QC_UNROLL
    for (int row = 0; row < 2; ++row) {
      const BytePlanes(&table)[4] = quarters_[row];
      const BytePlanes values = BytePlanes::choose(
          BytePlanes::choose(table[0], table[1], within_half >> 16 * row),
          BytePlanes::choose(table[2], table[3], within_half >> 16 * row), which_half >> 16 * row);
      a[row] = values.pair(0);
      a[row + 2] = values.pair(1);
    }
  }

 private:
  LaneWords<PackingOf<F>> words_;
  BytePlanes quarters_[2][4];
};

}  // namespace qc::kernels
