// The arguments of turboquant_attention.
#pragma once

#include <kernels/attention/turboquant_cache.hpp>

#include <kernels/common/hadamard.hpp>
#include "problems.hpp"

namespace qc::serving {

// Its k and v are the codes.
struct TurboProblem : AttentionProblem {
  TurboCache cache;

  explicit TurboProblem(Arguments& in) : AttentionProblem(in), cache(in) {
    queries = {in.extent("B"), 1, {}};
    const int32_t query_heads = in.extent("Hq");
    set_heads(query_heads, in.extent("Hkv"));
    const int32_t length = in.extent("D");
    k = {cache.sides[0].codes, length};
    v = {cache.sides[1].codes, length};
    read_paged_scoring(in, *this, length);
  }

  // For the CPU, with no rounding to the dtype.
  [[nodiscard]] std::vector<float> decoded(int which, RowPlace place) const {
    const TurboCache::Side& side = cache.sides[which];
    const auto row = [&](const View& tensor) { return tensor.row(place.outer, place.inner, place.head); };
    const auto* const bytes = reinterpret_cast<const uint8_t*>(row(side.codes).data);
    std::vector<float> values(k.length);
    for (int i = 0; i < k.length; ++i) {
      const int bit = i * side.bits, scaled_with = i / TurboCache::group_length;
      const int window = bytes[bit / 8] | bytes[(bit + side.bits - 1) / 8] << 8;
      values[i] = cache.level(side, window >> bit % 8 & ((1 << side.bits) - 1));
      if (side.codec == TurboCache::Codec::uniform) values[i] += row(cache.zero).get(scaled_with);
      if (side.codec != TurboCache::Codec::fp8) values[i] *= row(side.scale).get(scaled_with);
    }
    if (side.codec != TurboCache::Codec::rotated) return values;
    hadamard_transform(values.data(), k.length);
    for (int i = 0; i < k.length; ++i)
      values[i] *= cache.signs.at<float>(i) / sqrtf(static_cast<float>(k.length));
    return values;
  }
};

inline TurboProblem read_turbo(Arguments& in) { return TurboProblem(in); }

}  // namespace qc::serving
