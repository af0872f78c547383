// E5M2 bytes with an f16 scale.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

struct Fp8E5m2 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 34;
  static constexpr int group_length = 32;
  using Codes = Striped<2, 8>;
  using Element = E5M2;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  // The scale of ordinary weights is an f16 subnormal, so it is rounded up before the codes are picked. A
  // search tries the next ones too.
  QC_HD static void encode(const Source& source, BlockWriter<Fp8E5m2> out) {
    const uint16_t least =
        float_to_f16(block_scale(largest_magnitude<block_length>(source.values), E5M2::largest()));
    const auto candidate = [&](int trial) { return Scale{f16_to_float(smaller(least + trial, 0x7BFF))}; };
    out.f16(0, candidate(source.search ? Group<Fp8E5m2>(source, 0).best_of<8>(candidate) : 0).scale);
    write_nearest_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::Fp8E5m2);
