// The 128-byte swizzle: each row trades its pieces of 16 bytes about, so that a column of eight meets no bank
// conflict. The copy engine and wgmma use the same one.
#pragma once

#include <quixicore/sdk/numbers.hpp>

namespace qc::sdk {

// Piece i of a row lies at i ^ this.
QC_HD constexpr int swizzle_of(int row) { return row % 8; }

// Of a row's piece, in bytes.
template <int RowBytes>
QC_HD constexpr int swizzled_offset(int row, int piece) {
  return row * RowBytes + (piece ^ swizzle_of(row)) * 16;
}

}  // namespace qc::sdk
