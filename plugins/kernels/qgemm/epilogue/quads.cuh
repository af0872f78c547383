// Work on four neighbouring rows of one token.
#pragma once

#include <kernels/qgemm/problem.hpp>
#include <quixicore/sdk/cuda/shared.cuh>

// Code that few launches reach. Sharing it among Hopper's many tile kernels saves much of their compile time.
// The streaming kernels are about 1% quicker with no call in them.
#ifdef QC_SHARES_RARE_CODE
#define QC_RARELY __device__ __noinline__ inline
#else
#define QC_RARELY QC_DEVICE
#endif

namespace qc::kernels {

inline constexpr int quads_per_n_tile = n_tile_rows / 4;

QC_DEVICE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

QC_DEVICE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }

// Adds partial accumulators in order.
QC_DEVICE float4 add_parts(const float4* first, int count, int stride) {
  float4 total = first[0];
#pragma unroll 4
  for (int i = 1; i < count; ++i) total = total + first[i * stride];
  return total;
}

// Lets a rolled loop walk through a quad without indexing registers.
QC_DEVICE float4 rotate(float4 quad) { return {quad.y, quad.z, quad.w, quad.x}; }

// The eight lanes whose quads make up this one's n-tile.
QC_DEVICE uint32_t n_tile_lanes() { return 0xFFU << (lane_index() & 24); }

QC_DEVICE float4 apply(const Glu& glu, float4 gate, float4 up) {
  return {glu(gate.x, up.x), glu(gate.y, up.y), glu(gate.z, up.z), glu(gate.w, up.w)};
}

// For a caller that knows the activation's kind, which drops the others' code.
QC_DEVICE float4 apply_sigmoid_weighted(Glu glu, float4 gate, float4 up) {
  glu.activation.kind = Activation::Kind::sigmoid_weighted;
  return apply(glu, gate, up);
}

QC_RARELY float4 apply_erf_or_relu(bool is_erf, float limit, float shift, float4 gate, float4 up) {
  return is_erf ? apply({{Activation::Kind::gelu_erf}, limit, shift}, gate, up)
                : apply({{Activation::Kind::relu}, limit, shift}, gate, up);
}

// These two take any dtype and alignment. `rows` of the four exist.
QC_RARELY float4 load_singly(const void* data, qc_dtype dtype, int64_t first, int rows) {
  float4 quad{};
  QC_ROLLED
  for (int i = 0; i < 4; ++i) {
    quad.x = load_float(data, dtype, first + smaller(i, rows - 1));
    quad = rotate(quad);
  }
  return quad;
}

QC_RARELY void store_singly(void* data, qc_dtype dtype, int64_t first, int rows, float4 quad) {
  QC_ROLLED
  for (int i = 0; i < rows; ++i, quad = rotate(quad)) store_float(data, dtype, first + i, quad.x);
}

// By the lanes of an n-tile, which all get its best key.
QC_RARELY uint64_t best_key(Scorer scorer, int first_row, int rows, float4 logits) {
  uint64_t best = 0;
  QC_ROLLED
  for (int i = 0; i < rows; ++i, logits = rotate(logits))
    best = larger(best, scorer.key(logits.x, first_row + i));
  QC_ROLLED
  for (int distance = 1; distance < quads_per_n_tile; distance *= 2)
    best = larger(best, __shfl_xor_sync(n_tile_lanes(), best, distance));
  return best;
}

// By the lanes of an n-tile. Flags it if the token's accumulators show that it must be redone; see
// f32_range.hpp.
QC_RARELY bool flag_for_redoing(const Problem& problem, int token, int n_tile, int rows, float least_sum,
                                float4 acc, float4 up) {
  if (!(least_sum >= 0)) return false;
  bool is_flagged = false;
  QC_ROLLED
  for (int half = 0; half < 2; ++half, acc = up) {
    bool reaches = false;
    bool overflows = false;
    QC_ROLLED
    for (int i = 0; i < rows; ++i, acc = rotate(acc)) {
      reaches |= fabsf(acc.x) >= least_sum;
      overflows |= !is_finite(acc.x);
    }
    is_flagged |= __any_sync(n_tile_lanes(), overflows) || !__any_sync(n_tile_lanes(), reaches);
  }
  if (is_flagged && lane_index() % quads_per_n_tile == 0) {
    problem.redo_flags().any() = problem.redo_flags().about(token, n_tile) = 1;
    if (problem.epilogue.mode == EpilogueParams::Mode::select)
      problem.epilogue.selection.keys[int64_t{token} * problem.n_tiles + n_tile] = 0;
  }
  return is_flagged;
}

}  // namespace qc::kernels
