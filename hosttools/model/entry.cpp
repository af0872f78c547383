#include "model/entry.hpp"

#include <numeric>
#include <utility>

namespace qc::model {
namespace {

struct TypeName {
  std::string_view name;
  qc_dtype dtype;
};
constexpr TypeName kTypeNames[] = {
    {"BOOL", QC_BOOL}, {"I8", QC_I8},   {"U8", QC_U8},   {"I16", QC_I16},      {"U16", QC_U16},
    {"I32", QC_I32},   {"U32", QC_U32}, {"I64", QC_I64}, {"U64", QC_U64},      {"F16", QC_F16},
    {"BF16", QC_BF16}, {"F32", QC_F32}, {"F64", QC_F64}, {"F8_E4M3", QC_E4M3}, {"F8_E5M2", QC_E5M2}};

}  // namespace

qc_dtype dtype_of(const checkpoint::TensorType& type) {
  const auto* found = std::ranges::find(kTypeNames, type.name, &TypeName::name);
  return found == std::end(kTypeNames) ? 0 : found->dtype;
}

const checkpoint::TensorType* safetensors_type_of(qc_dtype dtype) {
  const auto* found = std::ranges::find(kTypeNames, dtype, &TypeName::dtype);
  return found == std::end(kTypeNames) ? nullptr : checkpoint::safetensors_type(found->name);
}

qc_dtype Entry::dtype() const { return packed() ? 0 : dtype_of(*stored->type); }

bool Entry::is_float() const { return dtype() == QC_F16 || dtype() == QC_BF16 || dtype() == QC_F32; }

int64_t Entry::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

host::WeightShape Entry::weight_shape() const {
  host::WeightShape matrix{1, shape.empty() ? 1 : shape.back()};
  if (shape.size() >= 2) matrix.rows = shape[shape.size() - 2];
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) matrix.experts *= shape[axis];
  if (transposed) std::swap(matrix.rows, matrix.cols);
  return matrix;
}

Entry plain_entry(const checkpoint::Tensor& tensor) {
  return {.name = tensor.name,
          .shape = tensor.shape,
          .origin = std::string(tensor.type->name),
          .stored = &tensor,
          .file = tensor.file};
}

void copy_stored(const checkpoint::Tensor& tensor, void* to, uint64_t bytes, uint64_t offset) {
  const std::span target(static_cast<std::byte*>(to), bytes);
  std::copy_n(tensor.data.subspan(offset, bytes).data(), bytes,
              target.data());  // GCC 12's ranges::copy goes by bytes.
  if (tensor.big_endian && !swap_byte_order(*tensor.type, target)) {
    throw Error(QC_UNSUPPORTED_FORMAT,
                "the byte order of big-endian " + std::string(tensor.type->name) + " blocks is not defined");
  }
}

host::Plane new_plane(const Registry& registry, const PlaneShape& plane) {
  return {plane.name, host::OwnedTensor(registry, Tensor(nullptr, plane.dtype, plane.shape))};
}

host::OwnedWeights first_expert(const Registry& registry, const host::OwnedWeights& stacked) {
  if (stacked.shape().experts == 1) return stacked;
  const Expert expert(stacked, 0);
  const Weights& view = expert.view();
  host::OwnedWeights copy = host::load_weights(registry, view.format, {view.rows, view.cols},
                                               {static_cast<const uint8_t*>(view.data), view.bytes}, cpu);
  std::vector<host::Plane> planes;
  for (const qc_arg& plane : std::span(view.planes, view.plane_count))
    planes.push_back(
        {plane.name, host::upload(registry, static_cast<const Tensor&>(*plane.value.tensor), cpu)});
  copy.set_planes(planes);
  return copy;
}

Expert::Expert(const host::OwnedWeights& stacked, int64_t index) : view_(stacked.view()) {
  const int64_t experts = std::exchange(view_.experts, 1);
  const auto part = [&](const Buffer& whole) {
    return static_cast<char*>(whole.data()) + whole.bytes() / experts * index;
  };
  view_.data = part(stacked.buffer());
  view_.bytes /= experts;
  planes_.reserve(stacked.planes().size());
  for (const host::Plane& plane : stacked.planes()) {
    Tensor& own = planes_.emplace_back(plane.tensor.view());
    if (experts > 1) own.shape[0] = 1;
    own.data = part(plane.tensor.buffer());
    plane_args_.push_back(qc_arg_tensor(plane.name.c_str(), &own));
  }
  view_.planes = plane_args_.data();
}

}  // namespace qc::model
