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

// The core checks them in every run too, but experts are cut apart before any.
void check_planes(const Registry& registry, const Weights& weights, const std::vector<PlaneShape>& planes) {
  for (const PlaneShape& plane : planes) {
    const Tensor like = registry.plane_shape(weights, plane.name.c_str());
    const Shape wanted(like.shape, like.shape + like.rank);
    Shape stack_of_one = wanted;
    stack_of_one.insert(stack_of_one.begin(), 1);
    if (plane.shape == wanted || (weights.experts == 1 && plane.shape == stack_of_one)) continue;
    throw Error(QC_INVALID_SHAPE, "its plane " + plane.name + " is " + shape_text(plane.shape) +
                                      ", but must be " + shape_text(wanted));
  }
  for (const host::PlaneInfo& plane : host::format_info(registry, weights.format).planes) {
    if (!plane.optional && std::ranges::find(planes, plane.name, &PlaneShape::name) == planes.end())
      throw Error(QC_INVALID_ARGUMENT, "its plane " + plane.name + " is missing");
  }
}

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

host::Bytes stored_copy(const checkpoint::Tensor& tensor) {
  host::Bytes bytes(tensor.data.size());
  copy_stored(tensor, bytes.data(), bytes.size());
  return bytes;
}

host::Plane new_plane(const Registry& registry, const PlaneShape& plane) {
  return {plane.name, host::OwnedTensor(registry, Tensor(nullptr, plane.dtype, plane.shape))};
}

PackedRows::PackedRows(const Registry& registry, const Entry& entry) : registry_(registry), entry_(entry) {
  const auto [rows, cols, experts] = entry.weight_shape();
  const Weights whole = registry.weights(entry.format.c_str(), rows, cols, cpu, Layout::canonical, experts);
  if (entry.blocks != nullptr && entry.blocks->data.size() != whole.bytes) {
    throw Error(QC_INVALID_SHAPE, cat("it has ", entry.blocks->data.size(), " bytes, but its shape takes ",
                                      whole.bytes, " in ", entry.format));
  }
  check_planes(registry, whole, entry.planes);
}

uint64_t PackedRows::bytes(int64_t rows) const {
  return registry_.weights(entry_.format.c_str(), rows, entry_.weight_shape().cols).bytes;
}

void PackedRows::read(int64_t first, int64_t count, uint8_t* to) const {
  if (entry_.blocks == nullptr) return entry_.make_rows(first, count, to);
  copy_stored(*entry_.blocks, to, bytes(count), bytes(first));
}

const std::byte* PackedRows::mapped(int64_t row) const {
  const checkpoint::Tensor* blocks = entry_.blocks;
  return blocks == nullptr || blocks->big_endian ? nullptr : blocks->data.data() + bytes(row);
}

Packed read_packed(const Registry& registry, const Entry& entry, bool first_expert_only) {
  const PackedRows rows(registry, entry);
  host::WeightShape shape = entry.weight_shape();
  const bool cut = first_expert_only && shape.experts > 1;
  if (cut) shape.experts = 1;
  Packed packed{host::OwnedWeights(registry, entry.format, shape, cpu)};
  rows.read(0, shape.experts * shape.rows, static_cast<uint8_t*>(packed.weights.buffer().data()));
  std::vector<host::Plane> planes;
  for (PlaneShape plane : entry.planes) {
    if (cut) plane.shape[0] = 1;
    const host::Bytes values = entry.read_plane(planes.size());
    const Buffer& buffer = planes.emplace_back(new_plane(registry, plane)).tensor.buffer();
    buffer.write(values.data(), buffer.bytes());
  }
  packed.weights.set_planes(planes);
  if (entry.permuted) packed.perm = entry.read_perm();
  return packed;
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
