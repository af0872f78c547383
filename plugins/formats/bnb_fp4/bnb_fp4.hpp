// bitsandbytes' FP4, with each block's scale in f32.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

// bitsandbytes' values (MIT licence), sorted for the encoder. They are not E2M1's: the least is far smaller.
inline constexpr float bnb_fp4_values[] = {
    -1.0F, -0.666666687F,  -0.5F,        -0.333333343F, -0.25F,       -0.166666672F, -0.00520833349F, 0.0F,
    0.0F,  0.00520833349F, 0.166666672F, 0.25F,         0.333333343F, 0.5F,          0.666666687F,    1.0F};

struct BnbFp4 {
  static constexpr int block_length = 64;
  static constexpr int block_bytes = 36;
  static constexpr int group_length = 64;
  using Codes = Striped<4, 4>;
  using Element = Table<bnb_fp4_values>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f32(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<BnbFp4> out) {
    out.f32(0, Group<BnbFp4>(source, 0).fit_scale());
    write_nearest_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::BnbFp4);
