// The arguments of the codec operations and quantized_embedding, for the kernels of both devices.
#pragma once

#include <kernels/format/code.hpp>

namespace qc::kernels {

inline PackedWeights packed_weights(const qc_weights& weights) {
  if (weights.rows > largest_extent || weights.cols > largest_extent) {
    throw Error(QC_INVALID_SHAPE, "the weights are " + std::to_string(weights.rows) + " x " +
                                      std::to_string(weights.cols) + "; each extent may be at most " +
                                      std::to_string(largest_extent));
  }
  const Geometry& geometry = format_code().geometry;
  const bool prepared = weights.layout != QC_CANONICAL;
  PackedWeights packed{{weights.rows, weights.cols, {}, {}, 0, 0},
                       static_cast<uint8_t*>(weights.data),
                       weights.experts,
                       prepared ? geometry.prepared_bytes(weights.rows, weights.cols)
                                : geometry.block_offset(weights.rows, 0, weights.cols),
                       prepared};
  for (uint64_t i = 0; i < weights.plane_count; ++i) {
    if (weights.planes[i].kind != QC_ARG_TENSOR) continue;
    const qc_tensor& plane = *weights.planes[i].value.tensor;
    packed.info.planes[i] = {plane.data, plane.dtype};
    const std::string_view name = format_code().planes[i];
    if (name == "row_scale") packed.info.row_scale = static_cast<int32_t>(i + 1);
    if (name == "tensor_scale") packed.info.tensor_scale = static_cast<int32_t>(i + 1);
    if (weights.experts > 1) packed.info.plane_expert_bytes[i] = plane.strides[0] * dtype_bytes(plane.dtype);
  }
  return packed;
}

inline DenseWeights dense_weights(const qc_tensor* tensor) {
  if (tensor == nullptr) return {};
  return {tensor->data, tensor->dtype, tensor->rank == 3 ? tensor->strides[0] : 0,
          tensor->strides[tensor->rank - 2]};
}

// For quantize and dequantize.
class DenseArguments : public Kernel {
 protected:
  explicit DenseArguments(const Planning& planning) : w_(planning.slot("w")), dense_(planning.slot("dense")) {
    static_cast<void>(planning.slot("dtype"));  // The tensor carries it.
  }

  [[nodiscard]] PackedWeights packed(const Call& call) const { return packed_weights(*call.weights(w_)); }

  [[nodiscard]] DenseWeights dense(const Call& call) const { return dense_weights(call.tensor(dense_)); }

 private:
  Slot w_, dense_;
};

class EncodingArguments : public DenseArguments {
 protected:
  explicit EncodingArguments(const Planning& planning)
      : DenseArguments(planning),
        importance_(planning.slot("importance")),
        search_(planning.integer("search") != 0) {}

  [[nodiscard]] Encoding job(const Call& call) const {
    const auto* importance = call.data<const float>(importance_);
    return {dense(call), importance, search_ || importance != nullptr, packed(call)};
  }

 private:
  Slot importance_;
  bool search_;
};

class LookupArguments : public Kernel {
 protected:
  explicit LookupArguments(const Planning& planning)
      : table_(planning.slot("table")),
        ids_(planning.slot("ids")),
        scale_(planning.slot("scale")),
        add_(planning.slot("add")),
        out_(planning.slot("out")) {
    static_cast<void>(planning.slot("dtype"));
  }

  [[nodiscard]] Lookup job(const Call& call) const {
    return {packed_weights(*call.weights(table_)), call.data<const int32_t>(ids_),
            call.tensor(ids_)->shape[0],           static_cast<float>(call.real(scale_)),
            dense_weights(call.tensor(add_)),      dense_weights(call.tensor(out_))};
  }

 private:
  Slot table_, ids_, scale_, add_, out_;
};

// For prepare and unprepare.
class RearrangingArguments : public Kernel {
 protected:
  explicit RearrangingArguments(const Planning& planning)
      : canonical_(planning.slot("canonical")),
        prepared_(planning.slot("prepared")),
        row_begin_(planning.slot("row_begin")) {}

  [[nodiscard]] Rearranging job(const Call& call) const {
    return {packed_weights(*call.weights(canonical_)), packed_weights(*call.weights(prepared_)),
            call.integer(row_begin_)};
  }

  // Those that `prepare` keeps in the weights.
  static RowMeasuring int8_scales(const Rearranging& job) {
    const PackedWeights& w = job.prepared;
    const Geometry& geometry = format_code().geometry;
    const int64_t n_tile_bytes = geometry.n_tile_bytes(w.info.cols);
    return {without_outer_scale(w),
            static_cast<int32_t>(job.row_begin / n_tile_rows),
            static_cast<int32_t>(job.tiles_down() / 2),
            reinterpret_cast<float*>(w.data + n_tile_bytes - geometry.int8_scale_bytes),
            w.expert_bytes / 4,
            n_tile_bytes / 4,
            w.experts,
            nullptr};
  }

 private:
  Slot canonical_, prepared_, row_begin_;
};

}  // namespace qc::kernels
