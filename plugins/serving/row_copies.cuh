// Ways to copy the rows of a cache of few bits to shared memory.
#pragma once

#include <kernels/attention/load_rows.cuh>

#include "problems.hpp"

namespace qc::serving {

// What a bulk copy takes in place of a row that is absent.
alignas(16) __device__ const uint8_t zero_rows[1088] = {};

// It may be read only if the place exists. Unsigned indices spare a third of the instructions.
QC_DEVICE const char* row_at(const View& tensor, RowPlace place) {
  return tensor
      .row(static_cast<uint32_t>(place.outer), static_cast<uint32_t>(place.inner),
           static_cast<uint32_t>(place.head))
      .data;
}

QC_HD bool has_rows_aligned_to(const View& tensor, int bytes) {
  return ((reinterpret_cast<int64_t>(tensor.data) | tensor.strides[0] | tensor.strides[1] |
           tensor.strides[2]) &
          (bytes - 1)) == 0;
}

// As copy_async, for 4, 8 or 16 bytes.
template <int Bytes>
QC_DEVICE void copy_some_async(uint32_t to, const void* from, bool valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(Bytes),
               "r"(valid ? Bytes : 0)
               : "memory");
}

// For views that are not aligned.
QC_DEVICE void copy_bytes(uint8_t* to, const char* from, int count, bool valid) {
  QC_ROLLED
  for (int i = 0; i < count; ++i) to[i] = valid ? from[i] : 0;
}

inline bool have_same_strides(const View& a, const View& b) {
  return std::equal(a.strides, a.strides + 3, b.strides);
}

// Then a row's place in both is one count of pieces of 16 bytes, which spares most of the instructions.
inline bool can_copy_together(const AttentionProblem& problem) {
  const View &k = problem.k.data, &v = problem.v.data;
  const int64_t offsets =
      reinterpret_cast<int64_t>(k.data) | reinterpret_cast<int64_t>(v.data) | k.strides[0] | k.strides[1];
  const int64_t extent = k.strides[0] * problem.table.pages.count + k.strides[1] * problem.table.pages.rows +
                         k.strides[2] * problem.kv_heads;
  return have_same_strides(k, v) && offsets % 16 == 0 && (k.strides[0] | k.strides[1] | k.strides[2]) >= 0 &&
         extent / 16 < UINT32_MAX;
}

inline constexpr uint32_t no_piece = UINT32_MAX;

QC_DEVICE uint32_t first_piece(const AttentionProblem& problem, RowPlace place) {
  const int64_t(&strides)[4] = problem.k.data.strides;
  const auto in_pieces = [](int64_t bytes) { return static_cast<uint32_t>(bytes >> 4); };
  if (!place.exists()) return no_piece;
  return place.outer * in_pieces(strides[0]) + place.inner * in_pieces(strides[1]) +
         in_pieces(place.head * strides[2]);
}

QC_DEVICE const uint4* piece_of(const AttentionProblem& problem, int side, uint32_t piece) {
  return reinterpret_cast<const uint4*>(side == 0 ? problem.k.data.data : problem.v.data.data) + piece;
}

// As copy_async. L2 also fetches what lies around, and keeps it for the warps of the next heads.
QC_DEVICE void copy_with_neighbours(uint32_t to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}

// That many neighbouring lanes copy a key to its row of a stage, and its value 32 rows further on.
template <int Pieces, int Lanes, int Stride>
QC_DEVICE void copy_pieces(uint8_t* stage, const AttentionProblem& problem, int key, uint32_t start) {
  static_assert(Pieces % Lanes == 0);
  constexpr bool is_streamed = 16 * Pieces >= 256;
  const int own = lane_index() % Lanes;
  const uint32_t own_address = shared_address(stage) + key * Stride + 16 * own;
  const uint32_t own_piece = is_streamed ? lane_address(own_address) : own_address;
  QC_UNROLL
  for (int side = 0; side < 2; ++side) {
    QC_UNROLL
    for (int first = 0; first < Pieces; first += Lanes) {
      const uint32_t to = own_piece + 32 * side * Stride + 16 * first;
      const uint4* const from = piece_of(problem, side, start + own) + first;
      is_streamed ? stream_async(to, from, start != no_piece ? 16 : 0)
                  : copy_with_neighbours(to, from, start != no_piece);
    }
  }
}

// For any 32 rows. Lane i gives row i, and four lanes copy it.
template <int PieceBytes>
QC_DEVICE void copy_rows(uint8_t* to, int stride, const char* own, int bytes, bool exists) {
  const uint32_t present = __ballot_sync(~0U, exists);
  QC_UNROLL
  for (int first = 0; first < 32; first += 8) {
    const int row = first + lane_index() / 4;
    const char* const from = pointer_of_lane(own, row);
    QC_ROLLED
    for (int at = lane_index() % 4 * PieceBytes; at < bytes; at += 4 * PieceBytes)
      copy_some_async<PieceBytes>(shared_address(to) + row * stride + at, from + at,
                                  (present >> row & 1) != 0);
  }
}

}  // namespace qc::serving
