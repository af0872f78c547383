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

template <class F, class T>
class SlabDecoder {
  using L = Layout<F>;
  using Group = decltype(F::group(Block({}, nullptr), 0));
  using Pairs = PairDecoder<typename F::Element, L::bits, T, Group::has_offset>;

  static constexpr int group_length = smaller(F::group_length, slab_length);
  static constexpr int groups = slab_length / group_length;

 public:
  // By a whole warp. `corner` is the place of the tile's first weight, and `slab` counts within the tile.
  QC_DEVICE void load(const uint8_t* tile, int slab, const Place& corner) {
    load(tile + slab * L::slab_bytes, tile + L::side_offset, slab, corner);
  }

  QC_DEVICE void load(const uint8_t* codes, const uint8_t* sides, int slab, const Place& corner) {
    const int lane = lane_index();
    // The four lanes of a quad need the same two rows, so they share out the groups when there are enough.
    if constexpr (groups >= 4) {
      QC_UNROLL
      for (int first = 0; first < groups; first += 4) {
        const Factors own = factors(sides, slab, first + lane % 4, corner);
        QC_UNROLL
        for (int i = 0; i < 4; ++i) {
          factors_[first + i].scale = __shfl_sync(~0U, own.scale, i, 4);
          if constexpr (Group::has_offset) factors_[first + i].offset = __shfl_sync(~0U, own.offset, i, 4);
        }
      }
    } else {
      QC_UNROLL
      for (int i = 0; i < groups; ++i) factors_[i] = factors(sides, slab, i, corner);
    }

    QC_UNROLL
    for (int word = 0; word + 4 <= L::words_per_lane; word += 4) {
      const uint4 run = *reinterpret_cast<const uint4*>(codes + L::word_offset(lane, word));
      words_[word] = run.x;
      words_[word + 1] = run.y;
      words_[word + 2] = run.z;
      words_[word + 3] = run.w;
    }
    if constexpr (L::words_per_lane % 4 != 0) {
      constexpr int word = L::words_per_lane - 2;
      const uint2 run = *reinterpret_cast<const uint2*>(codes + L::word_offset(lane, word));
      words_[word] = run.x;
      words_[word + 1] = run.y;
    }
  }

  // Columns 16 * step to 16 * step + 15. `step` must be a constant after unrolling.
  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    const Factors& group = factors_[step * 16 / group_length];
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint32_t values = Pairs::decode(words_, 4 * step + i);
      const uint32_t scale = both_halves(group.scale, i % 2);
      if constexpr (Group::has_offset) {
        a[i] = T::fma(values, scale, both_halves(group.offset, i % 2));
      } else {
        a[i] = T::mul(values, scale);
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
    const uint32_t column = static_cast<uint32_t>(slab * slab_length + group * group_length) % L::unit_length;
    const auto row_group = [&](int row) {
      // Padding borrows the place of the last real block, so that planes are read within bounds.
      Place place = corner;
      place.row = SharesGroupsAcrossRows<F> ? static_cast<uint32_t>(corner.row) / panel_rows * panel_rows
                                            : smaller<uint32_t>(corner.row + row, corner.rows() - 1);
      if constexpr (L::blocks_per_unit > 1) {
        place.column = smaller<uint32_t>(corner.column + column / F::block_length * F::block_length,
                                         corner.cols() - F::block_length);
      }
      return F::group(L::block(place, sides, row, column),
                      static_cast<int>(column % F::block_length / F::group_length));
    };
    const Group upper = row_group(lane_index() / 4);
    const Group lower = SharesGroupsAcrossRows<F> ? upper : row_group(lane_index() / 4 + 8);
    Factors result{T::pack(upper.scale * Pairs::gain, lower.scale * Pairs::gain), 0};
    if constexpr (Group::has_offset)
      result.offset = T::pack(upper.apply(Pairs::centre), lower.apply(Pairs::centre));
    return result;
  }

  uint32_t words_[L::words_per_lane];
  Factors factors_[groups];
};

}  // namespace qc::sdk::detail
