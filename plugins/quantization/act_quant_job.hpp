// One call of act_quant as plain values, and the GPU kernels that take it.
#pragma once

#include <quixicore/sdk/detail/act_quant.hpp>

namespace qc::quantization {
using namespace sdk;

// x is cut into spans: its rows, or their groups. Each has its own scale, unless all share one.
struct ActQuantJob {
  QuantRule rule;
  qc_dtype dtype;
  bool one_scale;
  bool is_static;  // scale and zero are read, not written
  int32_t span_length;
  int32_t spans_per_row;
  int64_t spans;
  const void* x;
  int64_t x_stride;
  uint8_t* codes;
  int64_t codes_stride;
  float* scale;
  int32_t* zero;     // null when symmetric
  uint32_t* status;  // may be null

  // Where a span starts in a tensor with that stride.
  [[nodiscard]] QC_HD int64_t offset(int64_t span, int64_t stride) const {
    const int64_t row = spans_per_row == 1 ? span : span / spans_per_row;
    return row * stride + (span - row * spans_per_row) * span_length;
  }

  [[nodiscard]] QC_HD Scaling load_scaling(int64_t span) const {
    const int64_t index = one_scale ? 0 : span;
    return {valid_or_nan(scale[index]), zero != nullptr ? zero[index] : 0};
  }

  // A static scale cannot become NaN, and among asymmetric codes a lone invalid one would look like any
  // other.
  [[nodiscard]] QC_HD bool spoils_whole_spans() const { return is_static && rule.asymmetric; }

  QC_HD void store_scaling(int64_t span, Scaling scaling) const {
    scale[span] = scaling.scale;
    if (zero != nullptr) zero[span] = scaling.zero;
  }
};

// How the GPU's threads share the spans.
struct Teams {
  static constexpr int chunk_length = 8;  // values that a thread loads at once
  static constexpr int held_chunks = 4;   // chunks that it keeps in registers
  static constexpr int most_threads = 512;

  int32_t threads;     // on one span: a power of two, and the whole block when more than a warp
  bool vectors;        // every span is whole, aligned chunks
  ValueRange* ranges;  // if set, each block only writes the range of its values here
};

const void* quantize_spans_kernel(qc_dtype dtype, bool is_static);  // (ActQuantJob, Teams)
const void* scale_tensor_kernel();  // (ActQuantJob, const ValueRange*, int count), as one block

}  // namespace qc::quantization
