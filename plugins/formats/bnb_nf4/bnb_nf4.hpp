// bitsandbytes' NF4, with each block's scale in f32.
#pragma once

#include <quixicore/sdk/encode.hpp>

namespace qc::formats {
using namespace sdk;

// The NormalFloat values of QLoRA, as bitsandbytes has them (MIT licence).
inline constexpr float bnb_nf4_values[] = {-1.0F,         -0.696192801F, -0.525073051F,  -0.394917488F,
                                           -0.284441382F, -0.18477343F,  -0.0910500363F, 0.0F,
                                           0.0795802996F, 0.160930201F,  0.246112302F,   0.337915242F,
                                           0.440709829F,  0.562617004F,  0.722956836F,   1.0F};

struct BnbNf4 {
  static constexpr int block_length = 64;
  static constexpr int block_bytes = 36;
  static constexpr int group_length = 64;
  using Codes = Striped<4, 4>;
  using Element = Table<bnb_nf4_values>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f32(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<BnbNf4> out) {
    out.f32(0, Group<BnbNf4>(source, 0).fit_scale());
    write_nearest_codes(source, out);
  }
};

}  // namespace qc::formats

QC_FORMAT(qc::formats::BnbNf4);
