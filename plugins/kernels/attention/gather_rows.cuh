// A warp copies 32 rows that lie anywhere. Eight lanes take a row, so that their reads coalesce.
#pragma once

#include <kernels/attention/boxed_tile.cuh>

namespace qc::kernels {

// As copy_async, for 4, 8 or 16 bytes.
template <int Bytes>
QC_DEVICE void copy_piece(uint32_t to, const void* from, bool valid) {
  if constexpr (Bytes == 16) {
    copy_async(to, from, valid);
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(Bytes),
                 "r"(valid ? Bytes : 0)
                 : "memory");
  }
}

struct GatheredRows {
  const char* own;   // lane i has the address of row i
  uint32_t present;  // as bits. The others become zeros.

  // Lanes 8g to 8g + 7 call body(i, its address, whether it is present) for each of the rows 8g + i.
  template <class Body>
  QC_DEVICE void for_each(Body body) const {
    const uint32_t of_group = present >> lane_index() / 8 * 8;
    QC_UNROLL
    for (int i = 0; i < 8; ++i) {
      const uintptr_t address = __shfl_sync(~0U, reinterpret_cast<uintptr_t>(own), i, 8);
      body(i, reinterpret_cast<const char*>(address), (of_group >> i & 1) != 0);
    }
  }

  // For `length` 16-bit values. Plain says that they fill the tile's rows.
  template <bool Plain, int TileRows, int Width>
  QC_DEVICE void copy_to(BoxedTile<TileRows, Width> tile, int length) const {
    const int column = lane_index() % 8 * chunk_length;
    const uint32_t first = shared_address(tile.from(lane_index() / 8 * 8).at(0, column));
    for_each([&](int i, const char* from, bool is_present) {
      const uint32_t swizzled = first ^ 16 * i;
      QC_UNROLL
      for (int box = 0; box < Width / 64; ++box) {
        copy_async(swizzled + i * box_row_bytes + box * tile.box_bytes,
                   from + 2 * column + box * box_row_bytes,
                   is_present && (Plain || 64 * box + column < length));
      }
    });
  }
};

}  // namespace qc::kernels
