// The weight formats that a KV cache can hold too. Device code cannot cross shared objects, so the serving
// plugin compiles these descriptions as their own plugins do.
#pragma once

#include <quixicore/sdk/encode/floats.hpp>
#include <quixicore/sdk/ggml/rounded.hpp>

namespace qc::formats {
using namespace sdk;

// ggml's Q8_0.
struct Q8_0 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 34;
  static constexpr int group_length = 32;
  using Codes = TwosComplement<Striped<2, 8>>;
  using Element = Integer<128>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Q8_0> out) {
    if (source.search) return encode_with_scale(source, out);
    const float scale = largest_magnitude<block_length>(source.values) / 127;
    const float inverse = inverse_or_zero(scale);
    out.f16(0, scale);
    write_codes(source, out, [&](float weight) { return round_away(weight * inverse) + 128; });
  }
};

// ggml's Q4_0.
struct Q4_0 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 18;
  static constexpr int group_length = 32;
  using Codes = Striped<2, 4, 16>;
  using Element = Integer<8>;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Q4_0> out) {
    ggml::encode_symmetric(source, out);
  }
};

// E4M3 bytes with an f16 scale.
struct Fp8E4m3 {
  static constexpr int block_length = 32;
  static constexpr int block_bytes = 34;
  static constexpr int group_length = 32;
  using Codes = Striped<2, 8>;
  using Element = E4M3;

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static void encode(const Source& source, BlockWriter<Fp8E4m3> out) { encode_floats(source, out); }
};

}  // namespace qc::formats
