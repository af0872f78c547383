// Each row learns its own 16 values, which a plane holds. A block is an f16 scale and 64 codes of 4 bits.
#pragma once

#include <quixicore/sdk/encode.hpp>

using namespace qc::sdk;

struct RowCodebook {
  static constexpr int block_length = 64;
  static constexpr int block_bytes = 34;
  static constexpr int group_length = 64;
  using Codes = Striped<2, 4>;
  using Element = Codebook;
  static constexpr const char* planes[] = {"codebook"};

  QC_HD static Scale group(const Block& block, int /*index*/) { return {block.f16(0)}; }

  QC_HD static float entry(const Place& place, int code) {
    return f16_to_float(static_cast<const uint16_t*>(place.plane(0).data)[16 * place.row + code]);
  }

  // A row's blocks share its codebook, so the encoder takes a row at a time.
  static int64_t regions(int64_t rows, int64_t /*cols*/) { return rows; }

  // Lloyd's algorithm: each entry moves to the weighted mean of the weights that are nearest to it.
  QC_HD static void encode_region(const Source& source, MatrixWriter<RowCodebook> out, int64_t row) {
    float book[16];
    for (int code = 0; code < 16; ++code) book[code] = as_stored_f16(static_cast<float>(code - 7) / 8);
    for (int round = 0; round < 8; ++round) {
      float sums[16] = {};
      float totals[16] = {};
      for_each_weight(source, row, book, [&](int64_t column, float scale, float value, int code) {
        const float weight = scale * scale * (source.importance != nullptr ? source.importance[column] : 1);
        sums[code] += weight * value;
        totals[code] += weight;
      });
      for (int code = 0; code < 16; ++code) {
        if (is_finite(sums[code] / totals[code])) book[code] = as_stored_f16(sums[code] / totals[code]);
      }
    }
    for (int code = 0; code < 16; ++code) source.plane(0).put(16 * row + code, book[code]);
    for_each_weight(source, row, book, [&](int64_t column, float scale, float /*value*/, int code) {
      const BlockWriter<RowCodebook> block = out.block(row, column);
      block.f16(0, scale);
      Codes::put(block.bytes, static_cast<int>(column % block_length), code);
    });
  }

 private:
  // Calls body(column, the block's scale, the weight over that, its nearest code).
  template <class Body>
  QC_HD static void for_each_weight(const Source& source, int64_t row, const float (&book)[16], Body body) {
    for (int64_t first = 0; first < source.cols(); first += block_length) {
      float values[block_length];
      for (int i = 0; i < block_length; ++i) values[i] = source.matrix.at(row, first + i);
      const float scale = as_stored_f16(extreme_value<block_length>(values));
      QC_ROLLED
      for (int i = 0; i < block_length; ++i) {
        const float value = values[i] * inverse_or_zero(scale);
        int best = 0;
        for (int code = 1; code < 16; ++code)
          best = fabsf(value - book[code]) < fabsf(value - book[best]) ? code : best;
        body(first + i, scale, value, best);
      }
    }
  }
};

QC_FORMAT(RowCodebook);
