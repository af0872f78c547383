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

  static constexpr int pieces = row_bytes(Width) / 16 + (is_packed ? 2 : 0);
  static constexpr int stride = 16 * (pieces | 1);  // against bank conflicts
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

  // `own` is the lane's row, or null for zeros. Eight lanes share a row's whole pieces.
  QC_DEVICE void start_copying(const char* own, int length) {
    const int whole = row_bytes(length) / 16;
    const uint32_t present = __ballot_sync(~0U, own != nullptr) >> lane_index() / 8;
    skipped = is_packed ? static_cast<int>(reinterpret_cast<uintptr_t>(own) % 16) : 0;
    const uint32_t to = shared_address(data) + lane_index() / 8 * stride + lane_index() % 8 * 16;
    QC_UNROLL
    for (int row = 0; row < 32; row += 4) {
      const char* from = pointer_of_lane(own - skipped, row + lane_index() / 8) + lane_index() % 8 * 16;
      QC_UNROLL
      for (int piece = 0; piece < row_bytes(Width) / 16; piece += 8) {
        if (piece + lane_index() % 8 < whole)
          stream_async(to + row * stride + 16 * piece, from + 16 * piece, (present >> row & 1) != 0 ? 16 : 0);
      }
    }
    QC_UNROLL
    for (int i = 0; i < (is_packed ? 2 : 0); ++i) {
      const int offset = 16 * (whole + i);
      stream_async(shared_address(data) + lane_index() * stride + offset, own - skipped + offset,
                   own != nullptr ? clamped(skipped + row_bytes(length) - offset, 0, 16) : 0);
    }
  }

  QC_DEVICE void copy_bytes(const char* own, int length) {
    QC_ROLLED
    for (int i = 0; i < row_bytes(Width); ++i)
      data[lane_index() * stride + i] = own != nullptr && i < row_bytes(length) ? own[i] : 0;
    skipped = 0;
  }

  // By every lane.
  [[nodiscard]] QC_DEVICE const uint8_t* row(int number) const {
    return data + number * stride + (is_packed ? __shfl_sync(~0U, skipped, number) : 0);
  }
};

}  // namespace qc::serving
