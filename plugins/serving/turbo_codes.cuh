// From TurboQuant's codes in shared memory to their levels, as pairs of f16. With g = lane / 4 and t = lane %
// 4:
//
//   keys(rows)(group, pairs)          codes 8t to 8t + 7 of row g
//   values(rows)(half, group, pairs)  codes 4g to 4g + 3, each of the rows 8 * half + 2t and the next
#pragma once

#include "coded_rows.cuh"
#include "grouped_stages.cuh"
#include "turbo_problem.hpp"

namespace qc::serving {

// The usual cache: version 2 with 4 bits on both sides, and aligned.
template <int Width, int Heads>
class NibbleCodes {
  static constexpr int groups = Width / TurboCache::group_length;

 public:
  static constexpr bool is_usual = true;
  static constexpr int width = Width;
  static constexpr int heads = Heads, head_bytes = Width / 2, stride = padded_stride(heads * head_bytes);
  static constexpr int table_bytes = 0;

  static bool serve(const TurboProblem& problem) {
    const TurboCache& cache = problem.cache;
    const auto suits = [&](const TurboCache::Side& side) {
      return side.bits == 4 && has_rows_aligned_to(side.codes, 16) &&
             has_rows_aligned_to(side.scale, 2 * groups) && have_same_strides(side.scale, cache.zero);
    };
    return !cache.rotates_values && suits(cache.sides[0]) && suits(cache.sides[1]) &&
           has_rows_aligned_to(cache.zero, 2 * groups) && can_copy_together(problem) &&
           (heads == 1 || problem.k.data.strides[2] == head_bytes);
  }

  QC_DEVICE NibbleCodes(const TurboCache& cache, uint8_t* /*table*/) {
    const auto* const centroids = reinterpret_cast<const float*>(cache.centroids.data);
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint2 four = pack_quad<F16>(
          {centroids[4 * i], centroids[4 * i + 1], centroids[4 * i + 2], centroids[4 * i + 3]});
      planes_[0][i] = __byte_perm(four.x, four.y, 0x6420);
      planes_[1][i] = __byte_perm(four.x, four.y, 0x7531);
    }
  }

  QC_DEVICE static void copy_codes(uint8_t* to, const TurboProblem& problem, RowPlace place) {
    constexpr int lanes = smaller(+groups, 8);
    const uint32_t own = first_piece(problem, place);
    QC_UNROLL
    for (int first = 0; first < 32; first += 32 / lanes) {
      const int key = first + lane_index() / lanes;
      copy_pieces<groups, lanes, stride>(to, problem, key, __shfl_sync(~0U, own, key));
    }
  }

  // prmt looks four codes up at once among 8 bytes. So each byte of a level takes two, and one to choose.
  QC_DEVICE auto keys(const uint8_t* rows) const {
    return [this, words = words_of<false>(rows)](int group, uint32_t(&pairs)[4]) {
      const uint32_t low_bits = words[group] & 0x77777777U,
                     choices = mask_or(words[group] >> 1, 0x44444444U, 0x32103210U);
      QC_UNROLL
      for (int half = 0; half < 2; ++half) {
        const auto bytes = [&](const uint32_t(&plane)[4]) {
          return permute(permute(plane[0], plane[1], low_bits >> 16 * half),
                         permute(plane[2], plane[3], low_bits >> 16 * half), choices >> 16 * half);
        };
        const uint32_t low = bytes(planes_[0]), high = bytes(planes_[1]);
        pairs[2 * half] = __byte_perm(low, high, 0x5140);
        pairs[2 * half + 1] = __byte_perm(low, high, 0x7362);
      }
    };
  }

  QC_DEVICE static auto values(const uint8_t* rows) {
    return [first = words_of<true>(rows), second = words_of<true>(rows + 8 * stride)](int half, int group,
                                                                                      uint32_t(&pairs)[4]) {
      nibbles_to_f16((half == 0 ? first : second)[group], 0, pairs);
    };
  }

 private:
  struct Words {
    uint32_t of[ceil_div(groups, 4)][4];

    QC_DEVICE uint32_t operator[](int group) const { return of[group / 4][group % 4]; }
  };

  // A group's codes are one row of a matrix.
  template <bool Transposed>
  QC_DEVICE static Words words_of(const uint8_t* rows) {
    const uint32_t own = shared_address(rows) + lane_index() % 8 * stride + lane_index() / 8 % groups * 16;
    Words words;
    QC_UNROLL
    for (int i = 0; i < ceil_div(groups, 4); ++i)
      Transposed ? load_transposed_matrices(words.of[i], own + 64 * i)
                 : load_matrices(words.of[i], own + 64 * i);
    return words;
  }

  // __byte_perm would mask the selector first.
  QC_DEVICE static uint32_t permute(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
    return bytes;
  }

  uint32_t planes_[2][4];  // the low and the high bytes of the 16 centroids
};

// Any cache, by a table of levels for each side.
template <int Width>
class AnyCodes {
 public:
  static constexpr bool is_usual = false;
  static constexpr int width = Width;
  static constexpr int heads = 1, head_bytes = Width, stride = padded_stride(head_bytes);
  static constexpr int table_bytes = 2 * 256 * sizeof(uint16_t);

  QC_DEVICE AnyCodes(const TurboCache& cache, uint8_t* table)
      : cache_(cache), levels_(reinterpret_cast<uint16_t*>(table)) {
    QC_ROLLED
    for (int side = 0; side < 2; ++side) {
      QC_ROLLED
      for (int code = lane_index(); code < 1 << cache.sides[side].bits; code += 32)
        levels_[256 * side + code] = float_to_f16(cache.level(cache.sides[side], code));
    }
    __syncwarp();
  }

  QC_DEVICE static void copy_codes(uint8_t* to, const TurboProblem& problem, RowPlace place) {
    QC_ROLLED
    for (const TurboCache::Side& side : problem.cache.sides) {
      const char* const own = row_at(side.codes, place);
      const int bytes = Width / 8 * side.bits;
      if (bytes % 16 == 0 && has_rows_aligned_to(side.codes, 16)) {
        copy_rows<16>(to, stride, own, bytes, place.exists());
      } else if (has_rows_aligned_to(side.codes, 8)) {
        copy_rows<8>(to, stride, own, bytes, place.exists());
      } else {
        copy_bytes(to + lane_index() * stride, own, bytes, place.exists());
      }
      to += 32 * stride;
    }
  }

  QC_DEVICE auto keys(const uint8_t* rows) const {
    return [this, row = rows + lane_index() / 4 * stride](int group, uint32_t(&pairs)[4]) {
      QC_UNROLL
      for (int half = 0; half < 2; ++half) {
        const uint32_t codes = four_codes(0, row, group, lane_index() % 4 * 2 + half);
        QC_UNROLL
        for (int i = 0; i < 2; ++i)
          pairs[2 * half + i] = __byte_perm(level(0, codes, 2 * i), level(0, codes, 2 * i + 1), 0x5410);
      }
    };
  }

  QC_DEVICE auto values(const uint8_t* rows) const {
    return [this, first = rows + acc_column(0) * stride](int half, int group, uint32_t(&pairs)[4]) {
      const uint32_t low = four_codes(1, first + 8 * half * stride, group, lane_index() / 4);
      const uint32_t high = four_codes(1, first + (8 * half + 1) * stride, group, lane_index() / 4);
      QC_UNROLL
      for (int i = 0; i < 4; ++i) pairs[i] = __byte_perm(level(1, low, i), level(1, high, i), 0x5410);
    };
  }

 private:
  // A group has a word for each bit of a code.
  [[nodiscard]] QC_DEVICE uint32_t four_codes(int side, const uint8_t* row, int group, int four) const {
    const int bits = cache_.sides[side].bits;
    const uint32_t* const words = reinterpret_cast<const uint32_t*>(row) + group * bits + four * bits / 8;
    return __funnelshift_r(words[0], words[1], 4 * four * bits);
  }

  [[nodiscard]] QC_DEVICE uint32_t level(int side, uint32_t codes, int i) const {
    const int bits = cache_.sides[side].bits;
    return levels_[256 * side + (codes >> i * bits & ((1 << bits) - 1))];
  }

  const TurboCache& cache_;
  uint16_t* levels_;
};

}  // namespace qc::serving
