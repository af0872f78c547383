#include "common/weights.hpp"

#include "common/stream.hpp"

namespace qc::host {
namespace {

// [N, K], with experts in front when there are several.
Tensor dense_view(const void* data, qc_dtype dtype, WeightShape shape, Device device) {
  if (shape.experts == 1) return {data, dtype, {shape.rows, shape.cols}, device};
  return {data, dtype, {shape.experts, shape.rows, shape.cols}, device};
}

// Planes are the same in both layouts, so the result shares them.
OwnedWeights in_other_layout(const Registry& registry, const OwnedWeights& weights, Layout layout) {
  OwnedWeights other(registry, weights.view().format, weights.shape(), weights.view().device, layout);
  other.set_planes(weights.planes());
  return other;
}

void fill_by_repeating(const Registry& registry, const Buffer& to, const Buffer& pattern) {
  const uint64_t first = std::min(to.bytes(), pattern.bytes());
  copy_memory(registry, to.data(), to.device(), pattern.data(), pattern.device(), first);
  const Stream stream = Stream::default_of(registry, to.device());
  stream.repeat(to.data(), first, to.bytes());
  stream.synchronize();
}

}  // namespace

OwnedWeights::OwnedWeights(const Registry& registry, const std::string& format, WeightShape shape,
                           Device device, Layout layout) {
  const FormatInfo info = format_info(registry, format);
  view_ = registry.weights(info.name.c_str(), shape.rows, shape.cols, device, layout, shape.experts);
  view_.format = info.name.c_str();
  buffer_ = registry.allocate(device, view_.bytes);
  view_.data = buffer_.data();
  std::vector<Plane> planes;
  for (const PlaneInfo& plane : info.planes) {
    if (plane.optional) continue;
    planes.push_back({plane.name, OwnedTensor(registry, registry.plane_shape(view_, plane.name.c_str()))});
  }
  set_planes(std::move(planes));
}

void OwnedWeights::set_planes(std::vector<Plane> planes) {
  const auto names = std::make_shared<Names>(Names{view_.format, std::move(planes), {}});
  for (const Plane& plane : names->planes) {
    names->plane_args.push_back(qc_arg_tensor(plane.name.c_str(), &plane.tensor.view()));
  }
  view_.format = names->format.c_str();
  view_.planes = names->plane_args.data();
  view_.plane_count = names->plane_args.size();
  names_ = names;
}

OwnedWeights OwnedWeights::to(const Registry& registry, Device device) const {
  OwnedWeights copy = *this;
  copy.buffer_ = registry.allocate(device, buffer_.bytes());
  copy.view_.device = device;
  copy.view_.data = copy.buffer_.data();
  copy_memory(registry, copy.view_.data, device, view_.data, view_.device, buffer_.bytes());
  std::vector<Plane> moved = planes();
  for (Plane& plane : moved) plane.tensor = plane.tensor.to(registry, device);
  copy.set_planes(std::move(moved));
  return copy;
}

OwnedWeights load_weights(const Registry& registry, const std::string& format, WeightShape shape,
                          std::span<const uint8_t> canonical, Device device) {
  OwnedWeights weights(registry, format, shape, device);
  write_bytes(weights.buffer(), canonical);
  return weights;
}

OwnedWeights quantize(const Registry& registry, const std::string& format, const Tensor& dense,
                      const Tensor* importance) {
  if (dense.rank != 2 && dense.rank != 3) {
    throw Error(QC_INVALID_SHAPE, "weights have 2 or 3 axes, not " + std::to_string(dense.rank));
  }
  const WeightShape shape{dense.shape[dense.rank - 2], dense.shape[dense.rank - 1],
                          dense.rank == 3 ? dense.shape[0] : 1};
  OwnedWeights weights(registry, format, shape, dense.device);
  registry.call("quantize", {{"dense", dense}, {"w", weights.view()}, {"importance", importance}});
  return weights;
}

OwnedWeights quantize(const Registry& registry, const std::string& format, std::span<const float> values,
                      WeightShape shape) {
  const Tensor dense = dense_view(values.data(), QC_F32, shape, cpu);
  if (static_cast<size_t>(dense.elements()) != values.size()) {
    throw Error(QC_INVALID_SHAPE, "got " + std::to_string(values.size()) + " values where the shape needs " +
                                      std::to_string(dense.elements()));
  }
  return quantize(registry, format, dense);
}

OwnedWeights prepare(const Registry& registry, const OwnedWeights& canonical) {
  OwnedWeights prepared = in_other_layout(registry, canonical, Layout::prepared);
  registry.call("prepare", {{"canonical", canonical.view()}, {"prepared", prepared.view()}});
  return prepared;
}

OwnedWeights unprepare(const Registry& registry, const OwnedWeights& prepared) {
  OwnedWeights canonical = in_other_layout(registry, prepared, Layout::canonical);
  registry.call("unprepare", {{"prepared", prepared.view()}, {"canonical", canonical.view()}});
  return canonical;
}

OwnedTensor dequantize(const Registry& registry, const Weights& weights, qc_dtype dtype) {
  OwnedTensor dense(
      registry, dense_view(nullptr, dtype, {weights.rows, weights.cols, weights.experts}, weights.device));
  registry.call("dequantize", {{"w", weights}, {"dense", dense.view()}});
  return dense;
}

OwnedWeights tile_weights(const Registry& registry, const OwnedWeights& canonical, WeightShape shape,
                          Device device) {
  OwnedWeights tiled(registry, canonical.view().format, shape, device);
  fill_by_repeating(registry, tiled.buffer(), canonical.buffer());
  for (const Plane& plane : tiled.planes()) {
    for (const Plane& pattern : canonical.planes()) {
      if (pattern.name == plane.name) {
        fill_by_repeating(registry, plane.tensor.buffer(), pattern.tensor.buffer());
      }
    }
  }
  return tiled;
}

uint64_t total_bytes(const OwnedWeights& weights) {
  uint64_t bytes = weights.buffer().bytes();
  for (const Plane& plane : weights.planes()) bytes += plane.tensor.buffer().bytes();
  return bytes;
}

}  // namespace qc::host
