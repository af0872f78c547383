// The Mma for decoding: a warp multiplies an n-tile by a single token.
#pragma once

#include <kernels/qgemm/mma/mma_sync.cuh>

namespace qc::kernels {

// One token leaves seven of the tensor core's eight columns idle. Here each part of the k-tile that has its
// own scale goes to its own column, with zeros in the others. So the codes are multiplied unscaled, and a
// lane scales two accumulators for each part where it would have scaled 32 pairs of weights.
//
// Lane t of a quad gets columns 2t and 2t + 1, which are given parts t and t + 4.
template <class F, class T, int TableBudget>
class MmaSyncOneToken {
 public:
  using Operand = T;
  using Decoder = DecoderOf<F, T, TableBudget, DequantMode::unscaled>;

 private:
  using L = Layout<F>;
  using Octets = TokenOctets<Decoder::permutes_k>;
  static constexpr bool has_offset = GroupOf<F>::has_offset;
  static constexpr bool has_excess = Decoder::excess(0) != 0;
  static constexpr int part_length = smaller(F::group_length, 32);
  static constexpr int parts_per_lane = k_tile_cols / part_length / 4;

 public:
  Decoder tiles[2];

  QC_DEVICE MmaSyncOneToken(const StagedTokens& x, const uint8_t* decoders, int /*warp*/)
      : tiles{Decoder(shared_address(decoders)), Decoder(shared_address(decoders))} {
    // This lane stands for one column and for 8 of every 32 weights.
    const int own_part = Octets::token() / 2 + Octets::token() % 2 * 4;
    part_offset_ = x.offset + 2 * (own_part * part_length % k_tile_cols + Octets::octet() * 8 % part_length);
    asm volatile("" : "+r"(part_offset_));
    QC_UNROLL
    for (int i = 0; i < steps_per_k_tile / 2; ++i) {
      const int first = 32 * i + Octets::octet() * 8;
      reads_x_[i] = first / part_length == own_part ? 1 : 0;
      b_offsets_[i] = reads_x_[i] != 0 ? x.offset + 2 * first : x.zeros;
      // Or ptxas would work them out again for every k-tile.
      asm volatile("" : "+r"(reads_x_[i]), "+r"(b_offsets_[i]));
    }
  }

  QC_DEVICE void add_k_tile(const uint8_t* k_block, const uint8_t* stage, int k_tile, const Place& corner) {
    float starts[4] = {}, x_totals[4] = {}, unscaled[2][4] = {};
    add_up_parts(shared_address(stage), starts, x_totals);
    // With one part, adding them afterwards costs less than waiting for them.
    constexpr bool starts_first = parts_per_lane > 1;
    QC_UNROLL
    for (int i = 0; i < 8 && starts_first; ++i) unscaled[i / 4][i % 4] = starts[i % 4];
    QC_UNROLL
    for (int i = 0; i < 2; ++i)
      load_k_tile<F>(tiles[i], k_block + i * L::tile_bytes, k_tile, corner.moved(i * tile_rows, 0));
    multiply_codes(shared_address(stage), unscaled);
    QC_UNROLL
    for (int i = 0; i < parts_per_lane; ++i) {
      const int column = (4 * i + lane_index() % 4) * part_length;
      const float x_total = x_totals[i];
      QC_UNROLL
      for (int tile = 0; tile < 2; ++tile) {
        GroupOf<F> rows[2];
        read_groups<F>(
            {k_block + tile * L::tile_bytes + L::side_offset, corner.moved(tile * tile_rows, 0), k_tile},
            column, rows);
        QC_UNROLL
        for (int row = 0; row < 2; ++row) {
          float& sum = acc_[2 * tile + row];
          float part = unscaled[tile][2 * row + i];
          if constexpr (has_excess && !starts_first) part += starts[2 * row + i];
          sum = fmaf(rows[row].scale * Decoder::gain, part, sum);
          if constexpr (std::is_same_v<GroupOf<F>, ScaleOffset> && Decoder::centre == 0) {
            sum = fmaf(rows[row].offset, x_total, sum);
          } else if constexpr (has_offset) {
            sum = fmaf(weight_of(rows[row], Decoder::centre), x_total, sum);
          }
        }
      }
    }
  }

  QC_DEVICE void store(float* to, int /*stride*/, int /*tokens*/) const {
    QC_UNROLL
    for (int eighth = 0; eighth < 4; ++eighth) {
      float sum = acc_[eighth] + __shfl_xor_sync(~0U, acc_[eighth], 1);
      sum += __shfl_xor_sync(~0U, sum, 2);
      if (lane_index() % 4 == 0) to[8 * eighth + lane_index() / 4] = sum;
    }
  }

 private:
  QC_DEVICE void multiply_codes(uint32_t stage, float (&unscaled)[2][4]) const {
    QC_UNROLL
    for (int step = 0; step < steps_per_k_tile; step += 2) {
      uint32_t b[4];
      Octets::load(b, stage * reads_x_[step / 2] + b_offsets_[step / 2]);
      QC_UNROLL
      for (int i = 0; i < 4; ++i) {
        uint32_t a[4];
        tiles[i % 2].decode(step + i / 2, a);
        T::mma(unscaled[i % 2], a, b[i / 2 * 2], b[i / 2 * 2 + 1]);
      }
    }
  }

  // Gives the accumulators a start from which they end without the decoder's excess, and the offsets the sum
  // of x over each part. The tensor core leaves both just where it leaves that part's products.
  QC_DEVICE void add_up_parts(uint32_t stage, float (&starts)[4], float (&x_totals)[4]) const {
    if constexpr (!has_offset && !has_excess) return;
    uint32_t b[4];
    Octets::load(b, stage + part_offset_);
    const auto add_up = [&](float(&sums)[4], auto factor) {
      // With K permuted, a part of 16 is in both steps twice.
      constexpr float share = Decoder::permutes_k ? part_length / 32.0F : 1;
      uint32_t a[4];
      QC_UNROLL
      for (int i = 0; i < 4; ++i) a[i] = T::pack(share * factor(i), share * factor(i));
      T::mma(sums, a, b[0], b[1]);
      if (share * 32 == part_length) T::mma(sums, a, b[2], b[3]);
    };
    if constexpr (has_excess) add_up(starts, [](int i) { return -Decoder::excess(i); });
    if constexpr (has_offset && has_excess && Decoder::excess(0) == Decoder::excess(2)) {
      QC_UNROLL
      for (int i = 0; i < 2; ++i) x_totals[i] = starts[i] * (-1 / Decoder::excess(0));
    } else if constexpr (has_offset) {
      add_up(x_totals, [](int) { return 1.0F; });
    }
  }

  uint32_t part_offset_;
  uint32_t reads_x_[steps_per_k_tile / 2], b_offsets_[steps_per_k_tile / 2];  // for each two steps

  float acc_[4] = {};
};

}  // namespace qc::kernels
