// 8-bit integers with an f32 scale and offset, which hold any of MLX's affine weights.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Affine8F32 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 40;
  static constexpr int group_length = 32;
  using Codes = Striped<8, 8>;
  using Element = Integer<>;

  QC_HD static ScaleOffset group(const Block& block, int /*index*/) { return {block.f32(0), block.f32(4)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Affine8F32> out) {
    const ScaleOffset fit = Group<Affine8F32>(source, 0).fit_affine();
    out.f32(0, fit.scale);
    out.f32(4, fit.offset);
    write_nearest_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Affine8F32);
