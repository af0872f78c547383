// Checks a block's input and hands it to the format's encoder, alike on both devices.
#pragma once

#include <kernels/codec/decode.hpp>

namespace qc::kernels {

struct Encoding {
  DenseWeights dense;
  const float* importance;
  bool search;
  PackedWeights packed;
};

QC_HD bool is_valid_importance(float value) { return is_finite(value) && value >= 0; }

// As bits, which compare as magnitudes do. A weight that cannot be encoded must not spoil the others' scale.
QC_HD uint32_t finite_magnitude(float weight) { return is_finite(weight) ? float_bits(fabsf(weight)) : 0; }

// For a format that sets its tensor scale, from the bits of an expert's largest magnitude.
QC_HD void put_tensor_scale(const Encoding& job, int64_t expert, uint32_t largest, float largest_unscaled) {
  const float scale = float_from_bits(largest) / largest_unscaled;
  const Place place{&job.packed.info, expert, 0, 0};
  place.plane(job.packed.info.tensor_scale - 1).put(0, is_finite(scale) && scale >= 0x1p-126F ? scale : 1);
}

// Encoders work without outer scales. Those that the caller has are divided out, or become 1.
template <class F>
QC_HD void remove_outer_scales(const Place& place, float* values) {
  constexpr int block_rows = block_rows_of<F>;
  const WeightsInfo& info = *place.weights;
  for (int i = 0; i < block_rows && info.row_scale != 0 && place.column == 0; ++i)
    place.plane(info.row_scale - 1).put(place.row + i, 1);
  if (info.tensor_scale == 0) return;
  const Plane tensor_scale = place.plane(info.tensor_scale - 1);
  if constexpr (SetsTensorScale<F>) {
    const float scale = tensor_scale.get(0);
    for (int i = 0; i < block_rows * F::block_length; ++i) values[i] /= scale;
  } else if (place.row == 0 && place.column == 0) {
    tensor_scale.put(0, 1);
  }
}

enum class Encoded { whole, invalid_input, overrun };

// Writes nothing if the encoder overruns the block.
template <class F>
QC_HD Encoded encode_block(const Encoding& job, int64_t expert, int64_t row, int64_t column) {
  constexpr int length = F::block_length;
  constexpr int guard_bytes = 32;
  float values[block_rows_of<F> * length];
  for (int down = 0; down < block_rows_of<F>; ++down) {
    const void* from = job.dense.row(expert, row + down);
    float* to = values + down * length;
    if (job.dense.dtype == QC_F32) {
      for (int i = 0; i < length; ++i) to[i] = static_cast<const float*>(from)[column + i];
    } else {
      QC_ROLLED
      for (int i = 0; i < length; ++i) to[i] = load_float(from, job.dense.dtype, column + i);
    }
  }
  const float* importance = job.importance != nullptr ? job.importance + column : nullptr;
  int faults = 0;
  for (const float value : values) faults += is_finite(value) ? 0 : 1;
  if (importance != nullptr) {
    QC_ROLLED
    for (int i = 0; i < length; ++i) faults += is_valid_importance(importance[i]) ? 0 : 1;
  }
  const PackedWeights& w = job.packed;
  const auto block = [&] {
    return w.data + expert * w.expert_bytes + Layout<F>::geometry().block_offset(row, column, w.info.cols);
  };
  const Place place{&w.info, expert, row, column};
  if constexpr (HasPlanes<F>) remove_outer_scales<F>(place, values);
  if (faults != 0) {
    memset(block(), invalid_byte, F::block_bytes);
    return Encoded::invalid_input;
  }

  uint8_t bytes[F::block_bytes + guard_bytes] = {};
  if constexpr (EncodesBlocks<F>)
    F::encode(Source{place, values, importance, job.search, job.dense.matrix(expert)}, BlockWriter<F>{bytes});
  uint8_t stray = 0;
  for (int i = F::block_bytes; i < F::block_bytes + guard_bytes; ++i) stray |= bytes[i];
  if (stray != 0) return Encoded::overrun;
  memcpy(block(), bytes, F::block_bytes);
  return Encoded::whole;
}

// Runs after encode_block has checked and cleared every block.
template <class F>
QC_HD void encode_region(const Encoding& job, int64_t expert, int64_t region) {
  const PackedWeights& w = job.packed;
  F::encode_region(
      Source{{&w.info, expert, 0, 0}, nullptr, job.importance, job.search, job.dense.matrix(expert)},
      MatrixWriter<F>{w.data + expert * w.expert_bytes, w.info.cols}, region);
}

}  // namespace qc::kernels
