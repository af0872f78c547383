// TurboQuant as the Rows of grouped_decode. Rotated keys meet rotated queries, and rotated values are summed
// as they are and then turned back, so no key or value is ever transformed.
//
// A stage's extra bytes: | the keys' scales | the values' scales | the zeros |
#pragma once

#include <kernels/common/hadamard.cuh>
#include "grouped_decode.cuh"
#include "turbo_codes.cuh"

namespace qc::serving {

template <class Codes>
class TurboRows {
  using Codec = TurboCache::Codec;
  static constexpr int groups = Codes::width / TurboCache::group_length;
  static constexpr int scale_bytes = 32 * 2 * groups;
  static constexpr int zeros = 2;  // as a side of the scales

 public:
  using Problem = TurboProblem;
  static constexpr int width = Codes::width;
  static constexpr int workers_per_multiprocessor = Codes::is_usual && width <= 128 ? 12 : 8;
  static constexpr int heads = Codes::heads, head_bytes = Codes::head_bytes, stride = Codes::stride;
  static constexpr int extra_bytes = 3 * scale_bytes;
  static constexpr bool copies_in_bulk = false;  // which is the slower beside the copies of the scales
  static constexpr int table_bytes = Codes::table_bytes;

  QC_DEVICE TurboRows(const Problem& problem, uint8_t* table)
      : cache_(problem.cache), codes_(problem.cache, table) {}

  QC_DEVICE static int key_column(int i) { return lane_index() % 4 * 8 + i; }
  QC_DEVICE static int value_column(int m) { return lane_index() / 4 * 4 + 2 * m; }

  QC_DEVICE void prepare(float (&q)[width / 4]) {
    if (is(0, Codec::rotated)) {
      QC_UNROLL
      for (int i = 0; i < width / 4; ++i) q[i] *= sign_and_gain(i / 8 * 32 + key_column(i % 8));
      hadamard_transform(q, width / 4);
      hadamard_across_lanes(q, 1, 4);
    }
    QC_UNROLL
    for (int group = 0; group < groups && !Codes::is_usual; ++group) {
      float sum = 0;
      QC_UNROLL
      for (int i = 0; i < 8; ++i) sum += q[8 * group + i];
      query_sums_[group] = row_reduce(sum, Add{});
    }
  }

  QC_DEVICE void finish(EightRowAccumulators<width>& acc) const {
    if (!is(1, Codec::rotated)) return;
    QC_UNROLL
    for (int head = 0; head < 2; ++head) {
      float values[width / 8];
      QC_UNROLL
      for (int i = 0; i < width / 8; ++i) values[i] = acc.of[i / 2][i % 2 * 2 + head];
      hadamard_transform(values, width / 8);
      hadamard_across_lanes(values, 4, 32);
      QC_UNROLL
      for (int i = 0; i < width / 8; ++i)
        acc.of[i / 2][i % 2 * 2 + head] = values[i] * sign_and_gain(i / 4 * 32 + value_column(0) + i % 4);
    }
  }

  QC_DEVICE static void prefetch(const Problem& problem, RowPlace place) {
    QC_UNROLL
    for (int side = 0; side < 3; ++side) {
      if (side != zeros) prefetch_line(row_at(problem.cache.sides[side].codes, place));
      prefetch_line(row_at(scales_of(problem.cache, side), place));
    }
  }

  QC_DEVICE static void copy_codes(uint8_t* to, const Problem& problem, RowPlace place) {
    Codes::copy_codes(to, problem, place);
  }

  QC_DEVICE static void copy_extra(uint8_t* extra, const Problem& problem, RowPlace place) {
    QC_UNROLL
    for (int side = 0; side < 3; ++side) {
      uint8_t* const to = extra + side * scale_bytes + lane_index() * 2 * groups;
      const View& scales = scales_of(problem.cache, side);
      const char* const from =
          Codes::is_usual ? scales.data + (row_at(problem.cache.zero, place) - problem.cache.zero.data)
                          : row_at(scales, place);
      if (Codes::is_usual || has_rows_aligned_to(scales, 2 * groups)) {
        copy_some_async<2 * groups>(shared_address(to), from, place.exists());
      } else {
        copy_bytes(to, from, 2 * groups, place.exists());
      }
    }
  }

  template <class Queries>
  [[nodiscard]] QC_DEVICE float2 score(GroupStage stage, int eight, const Queries& q) const {
    const auto keys = codes_.keys(stage.codes + 8 * eight * stride);
    const Scales scales = scales_in(stage, 0, eight),
                 offsets = Codes::is_usual ? Scales{} : scales_in(stage, zeros, eight);
    float2 sums{}, of_zeros{};
    QC_UNROLL
    for (int group = 0; group < groups; ++group) {
      uint32_t pairs[4];
      keys(group, pairs);
      const float2 dots = q.dot(group, {pairs[0], pairs[1], pairs[2], pairs[3]}),
                   by = is(0, Codec::fp8) ? float2{1, 1} : scales.floats(group);
      sums = {fmaf(dots.x, by.x, sums.x), fmaf(dots.y, by.y, sums.y)};
      if (!is(0, Codec::uniform)) continue;
      const float2 zero = offsets.floats(group);
      of_zeros = {fmaf(zero.x * by.x, query_sums_[group], of_zeros.x),
                  fmaf(zero.y * by.y, query_sums_[group], of_zeros.y)};
    }
    return {fmaf(sums.x, q.factor, of_zeros.x), fmaf(sums.y, q.factor, of_zeros.y)};
  }

  QC_DEVICE void add_values(GroupStage stage, int sixteen, float4 weights,
                            EightRowAccumulators<width>& acc) const {
    const uint2 right = pack_quad<F16>(weights);
    const auto values = codes_.values(stage.codes + (32 + 16 * sixteen) * stride);
    const Scales scales[] = {scales_in(stage, 1, 2 * sixteen), scales_in(stage, 1, 2 * sixteen + 1)};
    const Scales offsets[] = {scales_in(stage, zeros, 2 * sixteen), scales_in(stage, zeros, 2 * sixteen + 1)};
    QC_UNROLL
    for (int group = 0; group < groups; ++group) {
      uint32_t pairs[2][4];
      QC_UNROLL
      for (int half = 0; half < 2; ++half) {
        values(half, group, pairs[half]);
        const uint32_t scale = scales[half].pair(group);
        const uint32_t offset = is(1, Codec::uniform) ? F16::mul(offsets[half].pair(group), scale) : 0;
        QC_UNROLL
        for (uint32_t& pair : pairs[half]) pair = F16::fma(pair, scale, offset);
      }
      QC_UNROLL
      for (int i = 0; i < 4; i += 2)
        F16::mma(acc.of[2 * group + i / 2], {pairs[0][i], pairs[0][i + 1], pairs[1][i], pairs[1][i + 1]},
                 right.x, right.y);
    }
  }

 private:
  // Of keys 2t and 2t + 1.
  struct alignas(smaller(4 * groups, 16)) Scales {
    uint32_t words[2][groups / 2];

    [[nodiscard]] QC_DEVICE float2 floats(int group) const {
      return {half_of<F16>(words[0][group / 2], group % 2), half_of<F16>(words[1][group / 2], group % 2)};
    }
    [[nodiscard]] QC_DEVICE uint32_t pair(int group) const {
      return __byte_perm(words[0][group / 2], words[1][group / 2], group % 2 == 0 ? 0x5410 : 0x7632);
    }
  };

  QC_DEVICE static Scales scales_in(GroupStage stage, int side, int eight) {
    return reinterpret_cast<const Scales*>(stage.extra + side * scale_bytes)[4 * eight + lane_index() % 4];
  }

  QC_DEVICE static const View& scales_of(const TurboCache& cache, int side) {
    return side == zeros ? cache.zero : cache.sides[side].scale;
  }

  [[nodiscard]] QC_DEVICE bool is(int side, Codec codec) const {
    return codec == (!Codes::is_usual ? cache_.sides[side].codec
                     : side == 0      ? Codec::rotated
                                      : Codec::uniform);
  }

  [[nodiscard]] QC_DEVICE float sign_and_gain(int column) const {
    constexpr float gain = width == 64 ? 0.125F : width == 128 ? 0.0883883476F : 0.0625F;
    return reinterpret_cast<const float*>(cache_.signs.data)[column] * gain;
  }

  const TurboCache& cache_;
  Codes codes_;
  float query_sums_[groups];  // for the keys' zeros
};

}  // namespace qc::serving
