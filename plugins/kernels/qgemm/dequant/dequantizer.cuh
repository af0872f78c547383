// Decodes 16 rows by 128 columns of prepared weights from shared memory into operand A of the tensor
// core. Every main loop uses it; it is all they know of a format.
#pragma once

#include <kernels/qgemm/dequant/integer.cuh>
#include <kernels/qgemm/dequant/lattice.cuh>
#include <kernels/qgemm/dequant/small_float.cuh>
#include <kernels/qgemm/dequant/table.cuh>
#include <kernels/qgemm/dequant/whole_block.cuh>
#include <kernels/qgemm/scheduler/schedules.hpp>

namespace qc::kernels {

template <class F, class T, int Budget, DequantMode Mode>
auto choose_decoder() {
  using enum Decoding;
  constexpr Decoding decoding = decoding_of<F>(Budget);
  if constexpr (decoding == whole_blocks) {
    return std::type_identity<WholeBlockDecoder<F, T>>{};
  } else if constexpr (decoding == octet_lattice) {
    return std::type_identity<OctetDecoder<F, T, Budget>>{};
  } else if constexpr (decoding == digit_lattice) {
    return std::type_identity<DigitDecoder<F, T, Mode>>{};
  } else if constexpr (decoding == quad_lattice) {
    return std::type_identity<QuadDecoder<F, T, Budget>>{};
  } else if constexpr (decoding == pair_table) {
    return std::type_identity<PairTableDecoder<F, T>>{};
  } else if constexpr (decoding == codebook) {
    return std::type_identity<CodebookDecoder<F, T>>{};
  } else if constexpr (HasIntegers<F>) {
    return std::type_identity<IntegerDecoder<F, T, Mode>>{};
  } else {
    return std::type_identity<FloatDecoder<F, T>>{};
  }
}

template <class F, class T, int Budget = table_budget, DequantMode Mode = DequantMode::none>
using DecoderOf = typename decltype(choose_decoder<F, T, Budget, Mode>())::type;

// By all the consumer threads, which come first in their block.
template <class F, class Decoder>
QC_DEVICE void fill_decoder_table(uint8_t* table, int threads) {
  if constexpr (decoder_bytes_of<F>().table > 0) {
    Decoder::fill(table, threadIdx.x, threads);
    sync_threads<table_filled_barrier>(threads);
  }
}

// The address of the table, or of the scratch for the block's tile of that number.
template <class F>
QC_DEVICE uint32_t decoder_memory(const uint8_t* shared, int tile) {
  return shared_address(shared) + tile * decoder_bytes_of<F>().per_tile;
}

// Calls body(k-tile within its k-block) with a constant, since a group's scale often decodes far more cheaply
// when the half of its block is known.
template <class F, class Body>
QC_DEVICE void with_constant_k_tile(int k_tile, Body body) {
  if (Layout<F>::k_tiles_per_k_block == 2 && (k_tile & 1) != 0) {
    body(1);
  } else {
    body(0);
  }
}

// By a warp, before its first k-tile. Scales that live in planes do not come through the ring, so each new
// cache line of them would stall the main loop. Reading them all at once stalls once, before there is
// anything to do.
template <class F, int Tiles = 2, class Decoder>
QC_DEVICE void start_decoding(const Problem& problem, Decoder* tiles, Place corner, Share k_blocks) {
  if (HasPlanes<F> && !problem.constant_weights) wait_for_previous_kernel();
  QC_UNROLL
  for (int i = 0; i < Tiles; ++i) tiles[i].start(corner.moved(i * tile_rows, 0));
  if constexpr (HasPlanes<F> && Layout<F>::side_bytes == 0) {
    corner.row = smaller(corner.row, corner.rows() - 1);
    QC_ROLLED
    for (int first = k_blocks.begin; first < k_blocks.end; first += 128) {
      corner.column = smaller(first + 4 * lane_index(), k_blocks.end - 1) * Layout<F>::k_block_cols;
      const float scale = F::group(Block(corner, nullptr), 0).scale;
      if (__any_sync(~0U, float_bits(scale) == ~0U)) __nanosleep(0);  // A use, or the read would be dropped.
    }
  }
}

// The groups that hold a column of the k-tile, for the lane's upper row and the one eight below it.
template <class F>
QC_DEVICE void read_groups(const TileBlocks<F>& blocks, uint32_t column, GroupOf<F> (&of_row)[2]) {
  column = (blocks.k_tile * k_tile_cols + column) % Layout<F>::k_block_cols;
  QC_UNROLL
  for (int i = 0; i < (SharesGroupsAcrossRows<F> ? 1 : 2); ++i) {
    of_row[i] = of_row[1] = F::group(blocks.at(pair_row(lane_index(), i), column),
                                     static_cast<int>(column % F::block_length / F::group_length));
  }
}

// A group's numbers as pairs. The lane's upper row is in the low halves, and the row eight below in the high
// halves.
struct GroupFactors {
  uint32_t scale;
  uint32_t offset;
  uint32_t raise;
};

// The four lanes of a quad need the same two rows, so up to that many share out a k-tile's groups. A lane
// that has a whole octet needs only one of the two groups in a pair of steps.
template <bool HasOffset, bool HasRaise, bool SkipsOddGroups, int Groups, class FactorsOf>
QC_DEVICE void share_in_quad(GroupFactors (&all)[Groups], FactorsOf factors_of) {
  constexpr int lanes = smaller(Groups, 4);
  QC_UNROLL
  for (int first = 0; first < Groups; first += lanes) {
    const GroupFactors own = factors_of(first + lane_index() % lanes);
    QC_UNROLL
    for (int i = 0; i < lanes; ++i) {
      const int from = SkipsOddGroups ? i / 2 * 2 + lane_index() / 2 % 2 : i;
      const auto fetch = [&](uint32_t value) {
        return lanes == 1 ? value : __shfl_sync(~0U, value, from, 4);
      };
      if (SkipsOddGroups && i % 2 == 1) {
        all[first + i] = all[first + i - 1];
      } else {
        all[first + i] = {fetch(own.scale), HasOffset ? fetch(own.offset) : 0,
                          HasRaise ? fetch(own.raise) : 0};
      }
    }
  }
}

// What a group makes of a value. A product need not round as dequantize does, so this may be fused.
template <class Group>
QC_DEVICE float weight_of(const Group& group, float value) {
  if constexpr (std::is_same_v<Group, ScaleOffset>) return fmaf(group.scale, value, group.offset);
  return group.apply(value);
}

// A decoder's values with their groups applied.
template <class F, class T, class Decoder>
class ScaledDecoder {
  static constexpr bool has_offset = GroupOf<F>::has_offset;
  static constexpr int group_length = smaller(F::group_length, k_tile_cols);
  static constexpr int groups = k_tile_cols / group_length;
  // All of a group's weights share the rounding error of its offset. In bf16 that adds up over a long
  // group, or one of few levels, unless the codes count from the one nearest zero, which leaves an offset of
  // half a step at most.
  static constexpr bool recentres = T::dtype == QC_BF16 && has_offset &&
                                    group_length > (code_run<F>.bits == 2 ? 16 : 32) &&
                                    HasIntegers<F>&& F::Codes::bits > 1 && F::Codes::bits <= 4;

 public:
  static constexpr bool permutes_k = Decoder::permutes_k;

  QC_DEVICE explicit ScaledDecoder(uint32_t memory) : decoder_(memory) {}

  QC_DEVICE void start(const Place& corner) { decoder_.start(corner); }

  QC_DEVICE void load(const uint8_t* codes, const TileBlocks<F>& blocks) {
    constexpr bool skips_odd_groups = permutes_k && group_length == 16;
    share_in_quad<has_offset, recentres, skips_odd_groups>(factors_,
                                                           [&](int group) { return factors(blocks, group); });
    decoder_.load(codes, blocks);
  }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    const GroupFactors& group = factors_[step * 16 / group_length];
    if constexpr (recentres) {
      decoder_.decode_raised(step, group.raise, a);
    } else {
      decoder_.decode(step, a);
    }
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
  QC_DEVICE static GroupFactors factors(const TileBlocks<F>& blocks, int group) {
    GroupOf<F> rows[2];
    read_groups(blocks, group * group_length, rows);
    float raise[2] = {};
    QC_UNROLL
    for (int i = 0; i < (recentres ? 2 : 0); ++i) {
      constexpr float reach = 1 << (F::Codes::bits - 1);
      const float steps = __fdividef(weight_of(rows[i], Decoder::centre), rows[i].scale);
      raise[i] = round_even(fminf(fmaxf(steps, 1 - reach), reach));
    }
    return {T::pack(rows[0].scale * Decoder::gain, rows[1].scale * Decoder::gain),
            T::pack(weight_of(rows[0], Decoder::centre - raise[0]),
                    weight_of(rows[1], Decoder::centre - raise[1])),
            T::pack(raise[0], raise[1])};
  }

  Decoder decoder_;
  GroupFactors factors_[groups];
};

// It has a decoder's load and decode, and gives finished weights.
template <class F, class T, class Decoder = DecoderOf<F, T>>
using Dequantizer = std::conditional_t<DecodesWholeBlocks<F>, Decoder, ScaledDecoder<F, T, Decoder>>;

// For a tile that lies in shared memory as it does in the prepared weights.
template <class F, class Decoder>
QC_DEVICE void load_k_tile(Decoder& decoder, const uint8_t* tile, int k_tile, const Place& corner) {
  decoder.load(tile + k_tile * Layout<F>::k_tile_bytes, {tile + Layout<F>::side_offset, corner, k_tile});
}

}  // namespace qc::kernels
