// What four warps need of one chunk of 64 tokens: its rows, its decays and the scores among its tokens.
#pragma once

#include <kernels/recurrent/computed.cuh>
#include <kernels/recurrent/problem.hpp>
#include <quixicore/sdk/cuda/scan.cuh>

namespace qc::kernels::recurrent {

inline constexpr int chunk_threads = 128;

// Starts copying a chunk's rows of RowBytes. Those from `count`, and the pieces from `bytes`, become zeros.
template <int RowBytes>
QC_DEVICE void load_chunk_rows(uint8_t* to, int to_stride, const char* from, int64_t stride, int count,
                               int bytes) {
  constexpr int pieces = RowBytes / 16;
  constexpr int rows_at_once = chunk_threads / pieces;
  const int own_row = threadIdx.x % chunk_threads / pieces;
  const int offset = threadIdx.x % pieces * 16;
  const uint32_t own_place = shared_address(to) + own_row * to_stride + offset;
  from += own_row * stride + offset;
  const int rows_left = offset < bytes ? count - own_row : 0;
  QC_UNROLL
  for (int row = 0; row < chunk_tokens; row += rows_at_once)
    copy_async(own_place + row * to_stride, from + row * stride, row < rows_left);
}

template <int Width>
QC_DEVICE void load_chunk(SharedTile<Width> to, const char* from, int64_t stride, int count,
                          int columns = Width) {
  load_chunk_rows<2 * Width>(to.bytes, to.stride, from, stride, count, 2 * columns);
}

// The decays of a lane's two tokens, on their way from memory. Nothing looks at the bits before values()
// does, so the loads can start a chunk early and stall nothing.
class ComingDecays {
 public:
  QC_DEVICE ComingDecays(const Recurrence& problem, const Sequence& sequence, int head, int first)
      : token_(first + 2 * lane_index()) {
    QC_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (problem.decay_kind == Decay::none || token_ + i >= sequence.length) continue;
      const auto* halves =
          reinterpret_cast<const uint16_t*>(problem.values(problem.decay, sequence, token_ + i, head).data);
      low_[i] = halves[0];
      high_[i] = halves[problem.decay.dtype == QC_F32 ? 1 : 0];
    }
  }

  QC_DEVICE float2 values(const Recurrence& problem, const Sequence& sequence, bool& is_valid) const {
    const auto value = [&](int i) {
      if (token_ + i >= sequence.length) return problem.decay_kind == Decay::factors ? 1.0F : 0.0F;
      const float stored = problem.decay.dtype == QC_F32   ? float_from_bits(high_[i] << 16 | low_[i])
                           : problem.decay.dtype == QC_F16 ? f16_to_float(low_[i])
                                                           : bf16_to_float(low_[i]);
      return problem.checked_decay(stored, sequence, token_ + i, is_valid);
    };
    return {value(0), value(1)};
  }

 private:
  int token_;
  uint32_t low_[2] = {}, high_[2] = {};
};

// A warp fills it. Only differences of the accumulators are exponentiated.
struct alignas(16) ChunkDecays {
  float log2_sums[chunk_tokens];
  float since_start[chunk_tokens];
  float until_end[chunk_tokens];

  QC_DEVICE void fill(const Recurrence& problem, float2 stored) {
    // A smaller decay wipes the state just as well, and would cost the later differences their bits.
    const auto exponent = [&](float each) { return larger(problem.log_decay(each) * log2_e, -96.0F); };
    const float second = exponent(stored.y);
    const float own = exponent(stored.x) + second;
    const float through = sum_up_to_lane(own);
    const float total = __shfl_sync(~0U, through, 31);
    const float acc[2] = {through - second, through};
    QC_UNROLL
    for (int i = 0; i < 2; ++i) {
      log2_sums[2 * lane_index() + i] = acc[i];
      since_start[2 * lane_index() + i] = quick_exp2(acc[i]);
      until_end[2 * lane_index() + i] = quick_exp2(total - acc[i]);
    }
    __syncwarp();
  }
};

// For a warp's 16 tokens i and each even token j, calls put(i, j, score of j, score of j + 1). A score is
// weigh(a_i . b_j) times the decay from j to i, or 0 for j > i. Those of later warps' tokens j are left out.
template <class T, int Width, class Weigh, class Put>
QC_DEVICE void score_chunk(SharedTile<Width> a, SharedTile<Width> b, const ChunkDecays& decays, int warp,
                           Weigh weigh, Put put) {
  float dots[1][32] = {};
  add_row_products<T, Width>(dots, a.from(16 * warp), b);
  const float own[2] = {decays.log2_sums[16 * warp + acc_row(0)], decays.log2_sums[16 * warp + acc_row(1)]};
  float2 earlier[8];
  QC_UNROLL
  for (int n = 0; n < 8; ++n)
    earlier[n] = *reinterpret_cast<const float2*>(&decays.log2_sums[acc_column(4 * n)]);
  QC_UNROLL
  for (int e = 0; e < 32; e += 2) {
    if (e / 8 > warp) break;
    const int i = 16 * warp + acc_row(acc_half(e));
    const int j = acc_column(e);
    const auto score = [&](int side, float sum) {
      return j + side <= i ? weigh(dots[0][e + side]) * quick_exp2(own[acc_half(e)] - sum) : 0;
    };
    put(i, j, score(0, earlier[e / 4].x), score(1, earlier[e / 4].y));
  }
}

}  // namespace qc::kernels::recurrent
