// Decodes 16 rows by 128 columns of prepared weights from shared memory into operand A of the tensor
// core. Every main loop uses it; it is all they know of a format.
#pragma once

#include <quixicore/sdk/cuda/shared.cuh>
#include <quixicore/sdk/detail/pair_decoder.cuh>
#include <quixicore/sdk/detail/problem.hpp>

namespace qc::sdk::detail {

// Calls body(slab within its unit) with a constant, since a group's scale often decodes far more cheaply
// when the half of its block is known.
template <class F, class Body>
QC_DEVICE void with_constant_slab(int slab, Body body) {
  if (Layout<F>::slabs_per_unit == 2 && (slab & 1) != 0) {
    body(1);
  } else {
    body(0);
  }
}

// By a warp. Scales that live in planes do not come through the ring, so each new cache line of them
// would stall the main loop. Reading them all at once stalls once, before there is anything to do.
template <class F>
QC_DEVICE void warm_planes(const Problem& problem, Place corner, Share units) {
  if constexpr (HasPlanes<F> && Layout<F>::side_bytes == 0) {
    if (!problem.constant_weights) wait_for_previous_kernel();
    corner.row = smaller(corner.row, corner.rows() - 1);
    QC_ROLLED
    for (int first = units.begin; first < units.end; first += 128) {
      corner.column = smaller(first + 4 * lane_index(), units.end - 1) * Layout<F>::unit_length;
      const float scale = F::group(Block(corner, nullptr), 0).scale;
      if (__any_sync(~0U, float_bits(scale) == ~0U)) __nanosleep(0);  // A use, or the read would be dropped.
    }
  }
}

// A lane's share of a slab's codes, and the way to their groups.
template <class F, class T>
class SlabCodes {
  using L = Layout<F>;

 public:
  using Group = decltype(F::group(Block({}, nullptr), 0));
  using Pairs = PairDecoder<typename F::Element, L::bits, T, Group::has_offset>;

  // A weight is scale * (its value from decode) + offset.
  struct Terms {
    float scale;
    float offset;
  };

  // For the lane's upper row and the one eight below it. `corner` is the place of the tile's first weight,
  // and `column` counts from there.
  QC_DEVICE static void terms(const uint8_t* sides, uint32_t column, const Place& corner,
                              Terms (&of_row)[2]) {
    QC_UNROLL
    for (int i = 0; i < (SharesGroupsAcrossRows<F> ? 1 : 2); ++i) {
      const int row = lane_index() / 4 + 8 * i;
      // Padding borrows the place of the last real block, so that planes are read within bounds.
      Place place = corner;
      place.row = SharesGroupsAcrossRows<F> ? static_cast<uint32_t>(corner.row) / panel_rows * panel_rows
                                            : smaller<uint32_t>(corner.row + row, corner.rows() - 1);
      if constexpr (L::blocks_per_unit > 1) {
        place.column = smaller<uint32_t>(corner.column + column / F::block_length * F::block_length,
                                         corner.cols() - F::block_length);
      }
      const Group group = F::group(L::block(place, sides, row, column),
                                   static_cast<int>(column % F::block_length / F::group_length));
      of_row[i] = of_row[1] = {group.scale * Pairs::gain, Group::has_offset ? group.apply(Pairs::centre) : 0};
    }
  }

  QC_DEVICE void load(const uint8_t* codes) {
    QC_UNROLL
    for (int word = 0; word + 4 <= L::words_per_lane; word += 4) {
      const uint4 run = *reinterpret_cast<const uint4*>(codes + L::word_offset(lane_index(), word));
      words_[word] = run.x;
      words_[word + 1] = run.y;
      words_[word + 2] = run.z;
      words_[word + 3] = run.w;
    }
    if constexpr (L::words_per_lane % 4 != 0) {
      constexpr int word = L::words_per_lane - 2;
      const uint2 run = *reinterpret_cast<const uint2*>(codes + L::word_offset(lane_index(), word));
      words_[word] = run.x;
      words_[word + 1] = run.y;
    }
  }

  // Unscaled values of columns 16 * step to 16 * step + 15. `step` must be a constant after unrolling.
  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    QC_UNROLL
    for (int i = 0; i < 4; ++i) a[i] = Pairs::decode(words_, 4 * step + i);
  }

 private:
  uint32_t words_[L::words_per_lane];
};

// The same with the scales applied.
template <class F, class T>
class SlabDecoder {
  using L = Layout<F>;
  using Codes = SlabCodes<F, T>;

  static constexpr bool has_offset = Codes::Group::has_offset;
  static constexpr int group_length = smaller(F::group_length, slab_length);
  static constexpr int groups = slab_length / group_length;

 public:
  // By a whole warp. `corner` is the place of the tile's first weight, and `slab` counts within the tile.
  QC_DEVICE void load(const uint8_t* tile, int slab, const Place& corner) {
    load(tile + slab * L::slab_bytes, tile + L::side_offset, slab, corner);
  }

  QC_DEVICE void load(const uint8_t* codes, const uint8_t* sides, int slab, const Place& corner) {
    // The four lanes of a quad need the same two rows, so they share out the groups.
    constexpr int sharers = smaller(groups, 4);
    const auto of_lane = [](uint32_t value, int lane) {
      return sharers == 1 ? value : __shfl_sync(~0U, value, lane, 4);
    };
    QC_UNROLL
    for (int first = 0; first < groups; first += sharers) {
      const Factors own = factors(sides, slab, first + lane_index() % sharers, corner);
      QC_UNROLL
      for (int i = 0; i < sharers; ++i)
        factors_[first + i] = {of_lane(own.scale, i), has_offset ? of_lane(own.offset, i) : 0};
    }
    codes_.load(codes);
  }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    const Factors& group = factors_[step * 16 / group_length];
    codes_.decode(step, a);
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint32_t scale = both_halves(group.scale, i % 2);
      if constexpr (has_offset) {
        a[i] = T::fma(a[i], scale, both_halves(group.offset, i % 2));
      } else {
        a[i] = T::mul(a[i], scale);
      }
    }
  }

 private:
  // The lane's upper row is in the low halves, and the row eight below in the high halves.
  struct Factors {
    uint32_t scale;
    uint32_t offset;
  };

  QC_DEVICE static Factors factors(const uint8_t* sides, int slab, int group, const Place& corner) {
    typename Codes::Terms rows[2];
    Codes::terms(sides, static_cast<uint32_t>(slab * slab_length + group * group_length) % L::unit_length,
                 corner, rows);
    return {T::pack(rows[0].scale, rows[1].scale), T::pack(rows[0].offset, rows[1].offset)};
  }

  Codes codes_;
  Factors factors_[groups];
};

}  // namespace qc::sdk::detail
