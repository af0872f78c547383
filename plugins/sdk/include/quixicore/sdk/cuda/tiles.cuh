// A warp's products of 16-bit tiles in shared memory, by mma.sync.
//
// Accumulators lie as wgmma leaves them. With g = lane / 4 and t = lane % 4, a lane holds these elements e:
//
//   column      2t  2t+1 | 8+2t  8+2t+1 | ...
//   row g        0    1  |   4      5   |
//   row g + 8    2    3  |   6      7   |
#pragma once

#include <quixicore/sdk/cuda/shared.cuh>
#include <quixicore/sdk/swizzle.hpp>

namespace qc::sdk {

QC_DEVICE int acc_column(int e) { return e / 4 * 8 + lane_index() % 4 * 2 + e % 2; }
QC_DEVICE constexpr int acc_half(int e) { return e / 2 % 2; }
QC_DEVICE int acc_row(int half) { return lane_index() / 4 + 8 * half; }

// Rows of Width values, padded so that ldmatrix meets no bank conflict.
template <int Width>
struct SharedTile {
  static constexpr int stride = 2 * Width + 16;

  uint8_t* bytes;

  [[nodiscard]] QC_DEVICE SharedTile from(int row, int column = 0) const {
    return {bytes + row * stride + 2 * column};
  }
  [[nodiscard]] QC_DEVICE uint8_t* at(int row, int column) const { return from(row, column).bytes; }
  [[nodiscard]] QC_DEVICE uint32_t address() const { return shared_address(bytes); }

  // From the address of one of the first 16 columns, by multiples of 8 rows and 16 columns.
  QC_DEVICE static uint32_t moved(uint32_t address, int rows, int columns) {
    return address + rows * stride + 2 * columns;
  }
};

// A SharedTile without padding, from an address that is a multiple of 128. It is swizzled instead, since
// cp.async reads a sector twice if it lands across two of shared memory's, as in every other padded row.
template <int Width>
struct SwizzledTile {
  static_assert(Width % 64 == 0);
  static constexpr int stride = 2 * Width;

  uint8_t* bytes;

  [[nodiscard]] QC_DEVICE uint8_t* at(int row, int column) const {
    return bytes + row * stride + (2 * column ^ swizzle_of(row) * 16);
  }
  QC_DEVICE static uint32_t moved(uint32_t address, int rows, int columns) {
    return (address ^ columns % 64 * 2) + rows * stride + columns / 64 * 128;
  }
};

// Sixteen columns of accumulators, as operand A of the next product.
template <class T, int Count>
QC_DEVICE void acc_as_operand(const float (&acc)[Count], int step, uint32_t (&a)[4]) {
  QC_UNROLL
  for (int i = 0; i < 4; ++i) a[i] = T::pack(acc[8 * step + 2 * i], acc[8 * step + 2 * i + 1]);
}

// Adds a times the four matrices b to sixteen columns of accumulators.
template <class T, int Count>
QC_DEVICE void add_product(float (&acc)[Count], int step, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
  QC_UNROLL
  for (int i = 0; i < 2; ++i)
    T::mma(reinterpret_cast<float(&)[4]>(acc[8 * step + 4 * i]), a, b[2 * i], b[2 * i + 1]);
}

// acc += a * transpose(b), for 16 * Tiles rows of a, 2 * Count rows of b, and Depth columns of both.
template <class T, int Depth, int Tiles, int Count, int Width, class Tile = SharedTile<Width>>
QC_DEVICE void add_row_products(float (&acc)[Tiles][Count], SharedTile<Width> a, Tile b) {
  const int lane = lane_index();
  const uint32_t own_a = a.from(lane % 16, lane / 16 * 8).address();
  const uint32_t own_b = shared_address(b.at(lane % 8 + lane / 16 * 8, lane / 8 % 2 * 8));
  QC_UNROLL
  for (int step = 0; step < Depth / 16; ++step) {
    uint32_t left[Tiles][4];
    QC_UNROLL
    for (int tile = 0; tile < Tiles; ++tile)
      load_matrices(left[tile], own_a + 16 * tile * a.stride + 32 * step);
    QC_UNROLL
    for (int n = 0; n < Count / 8; ++n) {
      uint32_t right[4];
      load_matrices(right, b.moved(own_b, 16 * n, 16 * step));
      QC_UNROLL
      for (int tile = 0; tile < Tiles; ++tile) add_product<T>(acc[tile], n, left[tile], right);
    }
  }
}

// acc += weights * b, for 2 * Weights rows and 2 * Count columns of b. The weights are rounded to T.
template <class T, int Tiles, int Count, int Weights, class Tile>
QC_DEVICE void add_weighted_rows(float (&acc)[Tiles][Count], const float (&weights)[Tiles][Weights], Tile b) {
  const uint32_t own_b = shared_address(b.at(lane_index() % 16, lane_index() / 16 * 8));
  QC_UNROLL
  for (int step = 0; step < Weights / 8; ++step) {
    uint32_t left[Tiles][4];
    QC_UNROLL
    for (int tile = 0; tile < Tiles; ++tile) acc_as_operand<T>(weights[tile], step, left[tile]);
    QC_UNROLL
    for (int n = 0; n < Count / 8; ++n) {
      uint32_t right[4];
      load_transposed_matrices(right, b.moved(own_b, 16 * step, 16 * n));
      QC_UNROLL
      for (int tile = 0; tile < Tiles; ++tile) add_product<T>(acc[tile], n, left[tile], right);
    }
  }
}

// Over the four lanes that share a row of accumulators.
template <class Combine>
QC_DEVICE float row_reduce(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(~0U, value, 1));
  return combine(value, __shfl_xor_sync(~0U, value, 2));
}

}  // namespace qc::sdk
