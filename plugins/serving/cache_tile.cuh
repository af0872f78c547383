// One tile of a paged cache on its way through shared memory, byte for byte.
#pragma once

#include "coded_rows.cuh"

namespace qc::serving {

// 16 keys and then their 16 values, in shared memory. Lane i answers for row i.
template <int Width, KvFormat Format>
struct CacheTile {
  // Packed rows start anywhere, so the aligned pieces that cover them are copied.
  static constexpr bool is_packed = CodedBlock<Format>::has_scale;

  QC_HD static constexpr int row_bytes(int length) {
    if (is_packed) return length / kv_block_length * CodedBlock<Format>::bytes;
    return Format == KvFormat::plain ? 2 * length : length;
  }

  static constexpr int pieces = ceil_div(row_bytes(Width) + (is_packed ? 14 : 0), 16);
  // Against bank conflicts, 16-bit rows are a SwizzledTile's, and the others are padded.
  static constexpr bool is_swizzled = Format == KvFormat::plain;
  static constexpr int stride = 16 * (is_swizzled ? pieces : pieces | 1);
  static constexpr int bytes = 32 * stride;

  uint8_t* data;
  int skipped = 0;  // bytes before the lane's row

  QC_DEVICE static bool can_copy(const StoredRows& rows) {
    const int64_t strides = rows.data.strides[0] | rows.data.strides[1] | rows.data.strides[2];
    return reinterpret_cast<uintptr_t>(rows.data.data) % 16 == 0 &&
           (strides | row_bytes(rows.length)) % (is_packed ? 2 : 16) == 0;
  }

  // No copy writes the columns past a short head.
  QC_DEVICE static void clear(uint8_t* first, int tiles) {
    QC_ROLLED
    for (int i = lane_index(); i < tiles * bytes / 16; i += 32) reinterpret_cast<uint4*>(first)[i] = {};
    __syncwarp();
  }

  // `own` is the lane's row, or null for zeros.
  QC_DEVICE void start_copying(const char* own, int length) {
    if constexpr (is_packed) {
      copy_packed(own, length);
    } else {
      copy_aligned(own, length);
    }
  }

  QC_DEVICE void copy_bytes(const char* own, int length) {
    QC_ROLLED
    for (int i = 0; i < row_bytes(Width); ++i)
      data[lane_index() * stride + (i ^ swizzle(lane_index()))] =
          own != nullptr && i < row_bytes(length) ? own[i] : 0;
  }

  // By every lane.
  [[nodiscard]] QC_DEVICE const uint8_t* row(int number) const {
    return data + number * stride + (is_packed ? __shfl_sync(~0U, skipped, number) : 0);
  }

 private:
  QC_DEVICE static int swizzle(int row) { return is_swizzled ? swizzle_of(row) * 16 : 0; }

  // Neighbouring lanes take a row's pieces, so that no sector is asked for twice.
  QC_DEVICE void copy_packed(const char* own, int length) {
    constexpr int rows_at_once = 32 / pieces;
    const int first_row = lane_index() / pieces;
    const int offset = lane_index() % pieces * 16;
    skipped = static_cast<int>(reinterpret_cast<uintptr_t>(own) % 16);
    const int end = own != nullptr ? skipped + row_bytes(length) : 0;
    const uint32_t to = lane_address(shared_address(data) + first_row * stride + offset);
    QC_UNROLL
    for (int row = 0; row < 32; row += rows_at_once) {
      const char* from = pointer_of_lane(own - skipped, row + first_row) + offset;
      const int left = __shfl_sync(~0U, end, row + first_row) - offset;
      if (first_row < smaller(rows_at_once, 32 - row))
        stream_async(to + row * stride, from, clamped(left, 0, 16));
    }
  }

  QC_DEVICE void copy_aligned(const char* own, int length) const {
    const uint32_t present = __ballot_sync(~0U, own != nullptr) >> lane_index() / 8;
    const int offset = lane_index() % 8 * 16;
    const uint32_t to =
        lane_address(shared_address(data) + lane_index() / 8 * stride + (offset ^ swizzle(lane_index() / 8)));
    QC_UNROLL
    for (int row = 0; row < 32; row += 4) {
      const char* from = pointer_of_lane(own, row + lane_index() / 8) + offset;
      QC_UNROLL
      for (int at = 0; at < row_bytes(Width); at += 128) {
        if (at + offset < row_bytes(length))
          stream_async((to ^ swizzle(row)) + row * stride + at, from + at,
                       (present >> row & 1) != 0 ? 16 : 0);
      }
    }
  }
};

}  // namespace qc::serving
