// The seam between the code that is compiled once and the code that is compiled for each format.
#pragma once

#include <kernels/codec/encode.hpp>
#include <kernels/qgemm/int8_rule.hpp>
#include <kernels/qgemm/layout/prepare.hpp>
#include <quixicore/sdk/plugin.hpp>

namespace qc::kernels {

struct FormatCode {
  const char* name;
  Geometry geometry;
  const char* const* planes;
  int plane_count;

  // `count` and `column` are whole blocks. The functions that take a row of blocks want its first row.
  void (*decode)(const PackedWeights& w, int64_t expert, int64_t row, int64_t column, int count, float* out);
  void (*prepare_tile)(const Rearranging& job, int64_t expert, int64_t row, int64_t column);
  void (*unprepare_row)(const Rearranging& job, int64_t expert, int64_t row);
  // These two take any row of weights that have no outer scale. The codes are those of one block.
  float (*int8_scale)(const PackedWeights& w, int64_t expert, int64_t row);
  void (*int8_codes)(const PackedWeights& w, int64_t expert, int64_t row, int64_t column, float inverse_scale,
                     float* out);

  // Null unless each weight has a code of its own.
  void (*put_codes)(const uint8_t* codes, uint8_t* block);
  int code_bits;

  void (*recode)(const PackedWeights& w, int64_t row, int64_t column, const float* importance, float* values);
  int recoded_together;

  // Null without an encoder.
  Encoded (*encode_row)(const Encoding& job, int64_t expert, int64_t row);
  float largest_unscaled;  // 0 unless the encoder sets the tensor scale
  // Null unless the encoder works on regions.
  int64_t (*regions)(int64_t rows, int64_t cols);
  void (*encode_region)(const Encoding& job, int64_t expert, int64_t task);
};

// The plugin's format.
const FormatCode& format_code();

}  // namespace qc::kernels
