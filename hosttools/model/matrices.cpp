#include "model/matrices.hpp"

#include <array>
#include <cmath>
#include <numeric>

namespace qc::model {
namespace {

// Both kinds fit f16: E5M2 is its high byte, and E4M3 has its fields one place lower, under a bias that is 8
// less.
host::OwnedTensor widen_fp8(const Registry& registry, const Tensor& codes) {
  host::OwnedTensor wide(registry, QC_F16, {codes.shape[0], codes.shape[1]}, cpu);
  std::array<uint16_t, 256> values{};
  for (uint32_t code = 0; code < values.size(); ++code) {
    const float e4m3 =
        (code & 0x7F) == 0x7F ? NAN : 256 * host::from_f16((code & 0x80) << 8 | (code & 0x7F) << 7);
    values[code] = codes.dtype == QC_E5M2 ? code << 8 : host::to_f16(e4m3);
  }
  std::transform(static_cast<const uint8_t*>(codes.data),
                 static_cast<const uint8_t*>(codes.data) + codes.elements(),
                 static_cast<uint16_t*>(wide.buffer().data()), [&](uint8_t code) { return values[code]; });
  return wide;
}

}  // namespace

DenseMatrices::DenseMatrices(const Registry& registry, const Entry& entry)
    : registry_(registry), entry_(entry) {
  if (entry.packed()) packed_ = read_packed(registry, entry);
}

const Tensor& DenseMatrices::expert(int64_t index) {
  copy_ = {};
  if (entry_.packed()) {
    decode(index);
    return view_ = copy_.view();
  }
  const size_t rank = entry_.shape.size();
  view_ = Tensor(nullptr, entry_.dtype(), {entry_.shape[rank - 2], entry_.shape[rank - 1]});
  const size_t width = qc_dtype_bytes(view_.dtype);
  const uint64_t bytes = view_.elements() * width;
  view_.data = const_cast<std::byte*>(entry_.stored->data.data()) + index * bytes;
  const bool misaligned = reinterpret_cast<uintptr_t>(view_.data) % width != 0;
  if (entry_.stored->big_endian || (misaligned && !entry_.transposed)) {
    copy_ = host::OwnedTensor(registry_, view_);
    copy_stored(*entry_.stored, copy_.buffer().data(), bytes, index * bytes);
    view_ = copy_.view();
  }
  if (entry_.is_fp8()) {
    copy_ = widen_fp8(registry_, view_);
    view_ = copy_.view();
  }
  if (entry_.transposed) {
    copy_ = transpose(registry_, view_);
    view_ = copy_.view();
  }
  return view_;
}

void DenseMatrices::decode(int64_t index) {
  copy_ = host::dequantize(registry_, Expert(packed_.weights, index).view());
  const std::vector<int32_t>& perm = packed_.perm;
  auto* row = static_cast<float*>(copy_.buffer().data());
  for (int64_t i = 0; !perm.empty() && i < copy_.view().shape[0]; ++i, row += perm.size()) {
    const std::vector<float> sorted(row, row + perm.size());
    for (size_t column = 0; column < perm.size(); ++column) row[perm[column]] = sorted[column];
  }
}

host::OwnedTensor transpose(const Registry& registry, const Tensor& matrix) {
  constexpr int64_t kRowsAtOnce = 32;
  const int64_t rows = matrix.shape[0];
  const int64_t cols = matrix.shape[1];
  const size_t width = qc_dtype_bytes(matrix.dtype);
  host::OwnedTensor result(registry, matrix.dtype, {cols, rows}, cpu);
  const auto* from = static_cast<const char*>(matrix.data);
  auto* to = static_cast<char*>(result.buffer().data());
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    for (int64_t column = 0; column < cols; ++column) {
      for (int64_t row = first; row < std::min(rows, first + kRowsAtOnce); ++row)
        std::memcpy(to + (column * rows + row) * width, from + (row * cols + column) * width, width);
    }
  }
  return result;
}

std::vector<float> row_values(const Tensor& matrix, int64_t row) {
  const size_t bytes = matrix.shape[1] * qc_dtype_bytes(matrix.dtype);
  return host::decode({static_cast<const uint8_t*>(matrix.data) + row * bytes, bytes}, matrix.dtype);
}

std::vector<PlaneShape> new_planes(const Registry& registry, const host::FormatInfo& format,
                                   host::WeightShape shape, bool with_tensor_scale) {
  const Weights weights =
      registry.weights(format.name.c_str(), shape.rows, shape.cols, cpu, Layout::canonical, shape.experts);
  std::vector<PlaneShape> planes;
  for (const host::PlaneInfo& plane : format.planes) {
    if (plane.optional && (plane.name != "tensor_scale" || !with_tensor_scale)) continue;
    const Tensor like = registry.plane_shape(weights, plane.name.c_str());
    planes.push_back({plane.name, like.dtype, {like.shape, like.shape + like.rank}});
  }
  return planes;
}

host::OwnedWeights encode_matrix(const Registry& registry, const std::string& format,
                                 const std::vector<PlaneShape>& shapes, const Tensor& dense,
                                 std::span<const float> importance, bool search, Device device) {
  host::OwnedWeights weights(registry, format, {dense.shape[0], dense.shape[1]}, device);
  std::vector<host::Plane> planes;
  for (const PlaneShape& shape : shapes) {
    host::Plane& plane = planes.emplace_back(new_plane(registry, shape));
    plane.tensor = plane.tensor.to(registry, device);
  }
  weights.set_planes(planes);
  const bool on_cpu = device.type == QC_CPU;
  const host::OwnedTensor uploaded = on_cpu ? host::OwnedTensor() : host::upload(registry, dense, device);
  std::vector<Arg> args{
      {"dense", on_cpu ? dense : uploaded.view()}, {"w", weights.view()}, {"search", search}};
  const auto columns = host::make_tensor(registry, importance, QC_F32, {std::ssize(importance)}, device);
  if (!importance.empty()) args.emplace_back("importance", columns.view());
  try {
    registry.call("quantize", args);
  } catch (const Error& error) {
    // A GPU cannot say where a weight is not finite.
    if (!on_cpu && error.status() == QC_INVALID_ARGUMENT)
      encode_matrix(registry, format, shapes, dense, importance, search, cpu);
    throw;
  }
  return on_cpu ? weights : weights.to(registry, cpu);
}

void SquaredError::add(std::span<const float> exact, std::span<const float> approximate) {
  for (size_t i = 0; i < exact.size(); ++i) {
    const double value = exact[i];
    error += (value - approximate[i]) * (value - approximate[i]);
    power += value * value;
  }
}

void SquaredError::add(const Registry& registry, const host::FormatInfo& format, const Tensor& exact,
                       const host::OwnedWeights& approximate) {
  const int64_t rows = exact.shape[0];
  const int64_t cols = exact.shape[1];
  const bool by_rows = format.has("quantized_embedding");
  const int64_t step = by_rows ? std::clamp<int64_t>((1 << 20) / cols, 1, rows) : rows;
  std::vector<float> decoded(step * cols);
  std::vector<int32_t> ids(step);
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t count = std::min(step, rows - first);
    const Tensor out(decoded.data(), QC_F32, {count, cols});
    std::iota(ids.begin(), ids.end(), first);
    if (by_rows) {
      registry.call(
          "quantized_embedding",
          {{"table", approximate.view()}, {"ids", Tensor(ids.data(), QC_I32, {count})}, {"out", out}});
    } else {
      registry.call("dequantize", {{"w", approximate.view()}, {"dense", out}});
    }
    for (int64_t i = 0; i < count; ++i)
      add(row_values(exact, first + i), std::span(decoded).subspan(i * cols));
  }
}

SquaredError& SquaredError::operator+=(const SquaredError& other) {
  error += other.error;
  power += other.power;
  return *this;
}

double SquaredError::relative_rms() const { return error == 0 ? 0 : std::sqrt(error / power); }

}  // namespace qc::model
