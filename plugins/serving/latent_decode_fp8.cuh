// One warp's share of a segment of an fp8 cache. See latent_decode_sm80.cuh.
//
// The codes stay as they are in shared memory. ldmatrix takes two for one value, and each lane turns its own
// into f16. Instructions set the speed, so each warp also takes only a quarter of the heads in the softmax.
#pragma once

#include "latent_decode_sm80.cuh"
#include "query_scale.cuh"

namespace qc::serving {

struct Fp8Latent : LatentQuarters<32> {
  // Rows are padded against bank conflicts, but by a whole sector; see SwizzledTile. So half of them also
  // trade the two pieces of each sector.
  struct Shared {
    uint8_t tiles[stages][tile_keys][width + 32];
    float scores[warps][head_rows][tile_keys + 8];
    uint16_t weights[head_rows][tile_keys + 8];
    float rescale[head_rows];
  };

  static constexpr int shared_bytes = sizeof(Shared);
};

class Fp8Quarter {
 public:
  using Shape = Fp8Latent;

  static bool serves(const AttentionProblem& problem) {
    return problem.q.aligned && StoredRows(problem.k.data, Shape::width).aligned;
  }

  // In each step a lane has four neighbouring columns of the keys, so it takes the same of the queries.
  QC_DEVICE Fp8Quarter(const AttentionProblem& problem, const QueryRows& rows, uint8_t* memory, int warp)
      : problem_(problem), shared_(*reinterpret_cast<Shape::Shared*>(memory)), warp_(warp) {
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const char* const row = problem.q.row(rows.place(problem, smaller(acc_row(half), rows.count - 1))).data;
      // Word by word, or ptxas keeps them in pairs, and moves them into place for every product.
      const uint32_t* const from =
          reinterpret_cast<const uint32_t*>(row) + warp * Shape::depth / 2 + lane_index() % 4 * 2;
      QC_UNROLL
      for (int i = 0; i < 2 * steps; ++i) q_[i / 2][i % 2 * 2 + half] = from[i / 2 * 8 + i % 2];
    }
  }

  QC_DEVICE void start(const QueryRows& rows) {
    const float scale = problem_.scoring.scale * problem_.k.head_scale(0, problem_.faults, "cache_scale");
    scales_[0] = scale * narrow_query(0);
    scales_[1] = scale * narrow_query(1);
    if (rows.sequence.is_spoilt()) mass_.total = NAN;
  }

  // Eight lanes take a row.
  QC_DEVICE void load(int stage, const CachedKeys<Shape::tile_keys>& keys) const {
    const RowPlace place = keys.place();
    const char* const own = place.exists() ? problem_.k.row({place.outer, place.inner, 0}).data : nullptr;
    const int offset = lane_index() % 8 * 16;
    QC_UNROLL
    for (int i = 0; i < Shape::loaded_rows; i += 4) {
      const int row = warp_ * Shape::loaded_rows + i + lane_index() / 8;
      const char* const from = pointer_of_lane(own, row);
      const uint32_t to = lane_address(shared_address(shared_.tiles[stage][row]) + (offset ^ trade(row)));
      QC_UNROLL
      for (int at = 0; at < Shape::width; at += 128) {
        if (at + 128 <= Shape::width || at + offset < Shape::width)
          stream_async(to + at, from + offset + at, from != nullptr ? 16 : 0);
      }
    }
  }

  QC_DEVICE void attend(int stage, KeyRange /*left*/, uint32_t present) {
    const uint32_t own_row = shared_address(shared_.tiles[stage][lane_index()]);
    score(Pieces(own_row + warp_ * Shape::depth));
    __syncthreads();
    weigh(present >> own_key());
    __syncthreads();
    add_values(Pieces(own_row + warp_ * Shape::columns));
  }

  QC_DEVICE void store(const Part& part, bool is_spoilt) {
    mass_.total = over_head(is_spoilt ? NAN : mass_.total, Add{}) * unit;
    if (own_head() < part.rows && own_key() == 0) part.masses[own_head()] = mass_;
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (acc_row(half) >= part.rows) continue;
      float4* const to =
          reinterpret_cast<float4*>(part.acc(acc_row(half)) + warp_ * Shape::columns) + lane_index() % 4;
      QC_UNROLL
      for (int e = 2 * half; e < Shape::columns / 2; e += 8)
        to[e / 8 * 4] = {acc_[e] * unit, acc_[e + 4] * unit, acc_[e + 1] * unit, acc_[e + 5] * unit};
    }
  }

 private:
  static constexpr int steps = Shape::depth / 16;
  // To use f16's range, a score at the base weighs 2^7. The base moves only for one that is most_growth
  // higher.
  static constexpr float unit = 0x1p-7F, most_growth = 5;

  QC_DEVICE static int trade(int row) { return row % 8 / 4 * 16; }

  // The addresses of the pieces of the lane's row, from some column on.
  struct Pieces {
    uint32_t first_two[2];

    QC_DEVICE explicit Pieces(uint32_t first)
        : first_two{first ^ trade(lane_index()), (first + 16) ^ trade(lane_index())} {}
    QC_DEVICE uint32_t operator[](int i) const { return first_two[i % 2] + i / 2 * 32; }
  };

  [[nodiscard]] QC_DEVICE int own_head() const { return 4 * warp_ + lane_index() / 8; }
  QC_DEVICE static int own_key() { return lane_index() % 8 * 4; }

  template <class Combine>
  QC_DEVICE static float over_head(float value, Combine combine) {
    value = row_reduce(value, combine);
    return combine(value, __shfl_xor_sync(~0U, value, 4));
  }

  // Turns a row into f16, divided by the power of two that this returns.
  QC_DEVICE float narrow_query(int half) {
    float values[4 * steps];
    QC_UNROLL
    for (int i = 0; i < 4 * steps; ++i) values[i] = half_of<BF16>(q_[i / 4][(i & 2) + half], i % 2);
    const QueryScale scale(values);
    QC_UNROLL
    for (int i = 0; i < 2 * steps; ++i) q_[i / 2][i % 2 * 2 + half] = scale.pair(values + 2 * i);
    return scale.factor;
  }

  QC_DEVICE void score(Pieces own_row) const {
    float scores[Shape::tile_keys / 2] = {};
    QC_UNROLL
    for (int step = 0; step < steps; ++step) {
      uint32_t codes[4];
      load_matrices(codes, own_row[step]);
      QC_UNROLL
      for (int i = 0; i < 4; i += 2) {
        add_product<F16>(scores, i / 2, q_[step],
                         {e4m3_pair_to_f16(codes[i], 0), e4m3_pair_to_f16(codes[i], 1),
                          e4m3_pair_to_f16(codes[i + 1], 0), e4m3_pair_to_f16(codes[i + 1], 1)});
      }
    }
    RunningSoftmax::rescale_acc(scores, scales_);
    QC_UNROLL
    for (int e = 0; e < Shape::tile_keys / 2; e += 2)
      *reinterpret_cast<float2*>(&shared_.scores[warp_][acc_row(acc_half(e))][acc_column(e)]) = {
          scores[e], scores[e + 1]};
  }

  // A lane has four keys of one head, and their bits of `present`.
  QC_DEVICE void weigh(uint32_t present) {
    float own[4];
    QC_UNROLL
    for (int other = 0; other < Shape::warps; ++other) {
      const float4 four = *reinterpret_cast<const float4*>(&shared_.scores[other][own_head()][own_key()]);
      const float terms[] = {four.x, four.y, four.z, four.w};
      QC_UNROLL
      for (int i = 0; i < 4; ++i) own[i] = other == 0 ? terms[i] : own[i] + terms[i];
    }
    float largest = mass_.largest, rescale = 1;
    QC_UNROLL
    for (int i = 0; i < 4; ++i)
      largest = fmaxf(largest, own[i] = (present >> i & 1) != 0 ? own[i] : -INFINITY);
    if (__any_sync(~0U, largest - mass_.largest > most_growth)) {
      largest = over_head(largest, Largest{});
      if (largest > -INFINITY) rescale = quick_exp2((mass_.largest - largest) * log2_of_e);
      mass_ = {largest, mass_.total * rescale};
    }
    const float base = mass_.largest == -INFINITY ? 0 : mass_.largest;
    QC_UNROLL
    for (float& score : own) mass_.total += score = quick_exp2(fmaf(score - base, log2_of_e, 7));
    *reinterpret_cast<uint2*>(&shared_.weights[own_head()][own_key()]) =
        pack_quad<F16>({own[0], own[1], own[2], own[3]});
    shared_.rescale[own_head()] = rescale;
  }

  // Of each 16 columns, the first 8 accumulators' are the even ones, and the others' the odd.
  QC_DEVICE void add_values(Pieces own_row) {
    const float rescale[] = {shared_.rescale[acc_row(0)], shared_.rescale[acc_row(1)]};
    uint32_t weights[2][4];
    QC_UNROLL
    for (int i = 0; i < 2; ++i)
      load_matrices(weights[i],
                    shared_address(&shared_.weights[lane_index() % 16][16 * i + lane_index() / 16 * 8]));
    if (__any_sync(~0U, rescale[0] != 1 || rescale[1] != 1)) RunningSoftmax::rescale_acc(acc_, rescale);
    QC_UNROLL
    for (int step = 0; step < Shape::columns / 16; ++step) {
      uint32_t codes[4];
      load_transposed_matrices(codes, own_row[step]);
      QC_UNROLL
      for (int i = 0; i < 4; i += 2) {
        // A word has two columns of two keys, and a pair is to have one column.
        const uint32_t first = __byte_perm(codes[i], 0, 0x3120),
                       second = __byte_perm(codes[i + 1], 0, 0x3120);
        add_product<F16>(acc_, step, weights[i / 2],
                         {e4m3_pair_to_f16(first, 0), e4m3_pair_to_f16(second, 0), e4m3_pair_to_f16(first, 1),
                          e4m3_pair_to_f16(second, 1)});
      }
    }
  }

  const AttentionProblem& problem_;
  Shape::Shared& shared_;
  int warp_;
  uint32_t q_[steps][4];
  float scales_[2] = {};
  RowMass mass_;  // This lane has a part of the total.
  float acc_[Shape::columns / 2] = {};
};

}  // namespace qc::serving
