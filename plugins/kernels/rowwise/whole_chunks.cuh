// What SingleValues does, for aligned chunks of a dtype that is known when compiling. See job.hpp.
#pragma once

#include <kernels/common/chunks.cuh>
#include <kernels/rowwise/job.hpp>

namespace qc::kernels {

// Rarely needed, so there is one copy. x and y are the codes; z is 0 unless a value has none.
__device__ __noinline__ inline uint4 encode_extremes(Floats<chunk_length> values, QuantRule rule,
                                                     float scale) {
  uint32_t words[3] = {};
  QC_UNROLL
  for (int i = 0; i < chunk_length; ++i) {
    words[i / 4] |= uint32_t{rule.encode(values[i], {scale, 0})} << i % 4 * 8;
    words[2] |= rule.accepts(values[i]) ? 0 : ~0U;
  }
  return {words[0], words[1], words[2], 0};
}

template <qc_dtype Dtype>
struct WholeChunks {
  static constexpr int width = chunk_length;
  using Chunk = kernels::Chunk<Dtype>;
  using Values = Floats<width>;

  template <class Value>
  QC_DEVICE static Values values(Value value) {
    return floats<width>(value);
  }

  QC_DEVICE static Chunk load(Vector row, int column) { return *address(row, column); }
  QC_DEVICE static void store(Vector row, int column, const Chunk& chunk) { *address(row, column) = chunk; }
  QC_DEVICE static void store(Vector row, int column, const Values& all) {
    store(row, column, rounded(Dtype, all));
  }

  QC_DEVICE static Chunk rounded(qc_dtype /*dtype*/, const Values& all) {
    const auto word = [&](int i) {
      if constexpr (Dtype == QC_F32) return float_bits(all[i]);
      return PairOf<Dtype>::pack(all[2 * i % width], all[(2 * i + 1) % width]);
    };
    Chunk chunk;
    QC_UNROLL
    for (int i = 0; i < float_bytes(Dtype) / 2; ++i)
      chunk.parts[i] = {word(4 * i), word(4 * i + 1), word(4 * i + 2), word(4 * i + 3)};
    return chunk;
  }

  QC_DEVICE static Values load_any(Vector row, int column) {
    if (row.dtype == QC_F32) return as_floats(WholeChunks{}, WholeChunks<QC_F32>::load(row, column));
    if (row.dtype == QC_F16) return as_floats(WholeChunks{}, WholeChunks<QC_F16>::load(row, column));
    return as_floats(WholeChunks{}, WholeChunks<QC_BF16>::load(row, column));
  }

  QC_DEVICE static void store_any(Vector row, int column, const Values& all) {
    if (row.dtype == QC_F32) return WholeChunks<QC_F32>::store(row, column, all);
    if (row.dtype == QC_F16) return WholeChunks<QC_F16>::store(row, column, all);
    WholeChunks<QC_BF16>::store(row, column, all);
  }

  template <class Given>
  QC_DEVICE static void store_narrowed(Vector row, int column, const Given& all) {
    Dtype == QC_F32 ? store_any(row, column, as_floats(WholeChunks{}, all)) : store(row, column, all);
  }

  QC_DEVICE static Values load_e4m3(const char* codes, int column) {
    const uint2 words = *reinterpret_cast<const uint2*>(codes + column);
    return values(
        [&](int i) { return half_of<F16>(e4m3_pair_to_f16(i < 4 ? words.x : words.y, i / 2 % 2), i % 2); });
  }

  struct Encoder {
    QuantRule rule;
    float scale;
    ChunkEncoder quick;

    QC_DEVICE bool store(char* codes, int column, const Values& all) const {
      float magnitudes = 0;  // A sum, unlike a maximum, shows NaN.
      QC_UNROLL
      for (int i = 0; i < width; ++i) magnitudes += fabsf(all[i]);
      uint2& to = *reinterpret_cast<uint2*>(codes + column);
      if (magnitudes < moderate && ChunkEncoder::serves({scale, 0})) {
        to = quick(all);
        return true;
      }
      const uint4 words = encode_extremes(all, rule, scale);
      to = {words.x, words.y};
      return words.z == 0;
    }
  };

  QC_DEVICE static Encoder encoder(QuantRule rule, float scale) { return {rule, scale, {rule, {scale, 0}}}; }

 private:
  QC_DEVICE static Chunk* address(Vector row, int column) {
    return reinterpret_cast<Chunk*>(row.data + int64_t{column} * float_bytes(Dtype));
  }
};

}  // namespace qc::kernels
