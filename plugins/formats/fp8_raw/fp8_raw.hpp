// Bare E4M3 bytes, with a scale for each tile of 128 x 128 in a plane.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>

namespace qc::formats {
using namespace sdk;

struct Fp8Raw {
  static constexpr int block_length = 128;
  static constexpr int block_bytes = 128;
  static constexpr int group_length = 128;
  using Codes = Striped<0, 8>;
  using Element = E4M3;
  static constexpr int group_rows = 128;
  static constexpr const char* planes[] = {"tile_scale", "row_scale", "tensor_scale"};

  QC_HD static Scale group(const Block& block, int /*index*/) {
    const auto tile_of = [](int64_t position) -> int64_t {
      return static_cast<uint32_t>(position) / Fp8Tile::side;
    };
    return {block.plane(0).get(tile_of(block.row) * tile_of(block.cols()) + tile_of(block.column))};
  }

  static int64_t regions(int64_t rows, int64_t cols) { return Fp8Tile::count(rows, cols); }

  QC_HD static void encode_region(const Source& source, MatrixWriter<Fp8Raw> out, int64_t index) {
    const Fp8Tile tile(source, index, source.plane(0).dtype);
    source.plane(0).put(index, tile.scale);
    tile.write_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Fp8Raw);
