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
  static constexpr int part_length = smaller(F::group_length, 32);
  static constexpr int parts_per_lane = k_tile_cols / part_length / 4;

 public:
  Decoder tiles[2];

  QC_DEVICE MmaSyncOneToken(const StagedTokens& x, const uint8_t* decoders, int /*warp*/)
      : tiles{Decoder(shared_address(decoders)), Decoder(shared_address(decoders))}, x_offset_(x.offset) {
    // This lane stands for one column and for 8 of every 32 weights.
    const int own_part = Octets::token() / 2 + Octets::token() % 2 * 4;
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
    const uint8_t* x = stage + x_offset_;
    float unscaled[2][4] = {};

    QC_UNROLL
    for (int i = 0; i < 2; ++i)
      load_k_tile<F>(tiles[i], k_block + i * L::tile_bytes, k_tile, corner.moved(i * tile_rows, 0));
    multiply_codes(shared_address(stage), unscaled);
    QC_UNROLL
    for (int i = 0; i < parts_per_lane; ++i) {
      const int column = (4 * i + lane_index() % 4) * part_length;
      const float x_total = has_offset || Decoder::excess(0) != 0 ? add_part(x + 2 * column) : 0;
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
          if constexpr (Decoder::excess(0) != 0) part = fmaf(-Decoder::excess(row), x_total, part);
          sum = fmaf(rows[row].scale * Decoder::gain, part, sum);
          if constexpr (has_offset) sum = fmaf(weight_of(rows[row], Decoder::centre), x_total, sum);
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

  // By the eight lanes that have this part, one for each pair of rows.
  QC_DEVICE static float add_part(const uint8_t* x) {
    constexpr int count = part_length / 8;
    struct alignas(2 * count) Run {
      uint16_t values[count];
    };
    const Run run = reinterpret_cast<const Run*>(x)[lane_index() / 4];
    float total = load_float(run.values, T::dtype, 0);
    QC_UNROLL
    for (int i = 1; i < count; ++i) total += load_float(run.values, T::dtype, i);
    QC_UNROLL
    for (int distance = 4; distance < 32; distance *= 2) total += __shfl_xor_sync(~0U, total, distance);
    return total;
  }

  int x_offset_;
  uint32_t reads_x_[steps_per_k_tile / 2], b_offsets_[steps_per_k_tile / 2];  // for each two steps

  float acc_[4] = {};
};

}  // namespace qc::kernels
