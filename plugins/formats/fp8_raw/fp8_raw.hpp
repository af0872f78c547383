// Bare E4M3 bytes, with a scale for each tile of 128 x 128 in a plane.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Fp8Raw {
  static constexpr int block_length = 128;
  static constexpr int block_bytes = 128;
  static constexpr int group_length = 128;
  static constexpr int group_rows = 128;
  using Codes = Striped<0, 8>;
  using Element = E4M3;
  static constexpr const char* planes[] = {"tile_scale", "row_scale", "tensor_scale"};

  static constexpr int64_t tile = 128;

  QC_HD static Scale group(const Block& block, int /*index*/) {
    const auto tile_of = [](int64_t position) -> int64_t { return static_cast<uint32_t>(position) / tile; };
    return {block.plane(0).get(tile_of(block.row) * tile_of(block.cols()) + tile_of(block.column))};
  }

  static int64_t regions(int64_t rows, int64_t cols) { return ceil_div(rows, tile) * (cols / tile); }

  QC_HD static void encode_region(const Source& source, MatrixWriter<Fp8Raw> out, int64_t index) {
    const int64_t top = index / (source.cols() / tile) * tile;
    const int64_t left = index % (source.cols() / tile) * tile;
    const int64_t bottom = smaller(top + tile, source.rows());
    float largest = 0;
    for (int64_t row = top; row < bottom; ++row) {
      for (int i = 0; i < tile; ++i) largest = larger(largest, fabsf(source.matrix.at(row, left + i)));
    }
    const Plane scales = source.plane(0);
    float scale = largest / 448;
    // The reference divides by the scale before it is rounded. That only works while f16 holds it closely.
    if (scales.dtype == QC_F16 && (scale < 0x1p-16F || scale > f16_max)) scale = block_scale(largest, 448);
    scales.put(index, scale);
    for (int64_t row = top; row < bottom && scale != 0; ++row) {
      for (int i = 0; i < tile; ++i)
        out.block(row, left).u8(i, Element::nearest(source.matrix.at(row, left + i) / scale));
    }
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Fp8Raw);
