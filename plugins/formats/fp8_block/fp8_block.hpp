// E4M3 bytes with a scale for each tile of 128 x 128, which each row's block repeats.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>

namespace qc::formats {
using namespace sdk;

struct Fp8Block {
  static constexpr int block_length = 128;
  static constexpr int block_bytes = 130;
  static constexpr int group_length = 128;
  using Codes = Striped<2, 8>;
  using Element = E4M3;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  static int64_t regions(int64_t rows, int64_t cols) { return Fp8Tile::count(rows, cols); }

  QC_HD static void encode_region(const Source& source, MatrixWriter<Fp8Block> out, int64_t index) {
    const Fp8Tile tile(source, index, QC_F16);
    for (int64_t row = tile.top; row < tile.bottom; ++row) out.block(row, tile.left).f16(0, tile.scale);
    tile.write_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Fp8Block);
