#include "generate/parameters.hpp"

namespace qc::generate {
namespace {

// Canonical bytes pass through this much, so loading never needs a second copy of a tensor.
constexpr int64_t kStagingBytes = 16 << 20;
constexpr int64_t kRowsPreparedTogether = 64;

host::Bytes in_dtype(const model::Entry& entry, qc_dtype dtype) {
  host::Bytes stored(entry.stored->data.size());
  model::copy_stored(*entry.stored, stored.data(), stored.size());
  return entry.dtype() == dtype ? stored : host::encode(host::decode(stored, entry.dtype()), dtype);
}

}  // namespace

Parameters::Parameters(const model::Model& model, Memory& memory, qc_dtype dtype)
    : model_(model), memory_(memory), dtype_(dtype), staging_(memory.tensor(QC_U8, {kStagingBytes})) {}

const model::Entry& Parameters::entry(const std::string& name) const {
  const model::Entry* found = model_.find(name);
  if (found == nullptr) refuse("the tensor " + name + " is missing");
  return *found;
}

const model::Entry& Parameters::checked(const std::string& name, host::WeightShape shape) {
  const model::Entry& found = entry(name);
  const host::WeightShape actual = found.weight_shape();
  if (actual.experts != shape.experts || actual.rows != shape.rows || actual.cols != shape.cols ||
      found.elements() == 0) {
    model::Shape wanted{shape.experts, shape.rows, shape.cols};
    while (wanted.size() > 1 && wanted[0] == 1) wanted.erase(wanted.begin());
    refuse(name + " is " + shape_text(found.shape) + ", but the metadata calls for " + shape_text(wanted));
  }
  if (!found.packed() && !found.is_float())
    refuse(name + " is of the type " + found.origin + ", which no plugin provides");
  if (found.permuted) refuse(name + " is in act-order, which this host does not apply");
  used_.insert(name);
  return found;
}

const Tensor& Parameters::dense(const model::Entry& entry, const model::Shape& shape) {
  if (entry.packed()) refuse(entry.name + " must be dense, not " + entry.format);
  const Tensor*& tensor = dense_[&entry];
  if (tensor == nullptr) {
    tensor = &memory_.tensor(dtype_, shape);
    memory_.fill(*tensor, [this, &entry] { return in_dtype(entry, dtype_); });
  }
  return *tensor;
}

const Tensor& Parameters::vector(const std::string& name, int64_t length) {
  return dense(checked(name, {1, length}), {length});
}

Matrix Parameters::matrix(const std::string& name, int64_t rows, int64_t cols) {
  if (const Weights* packed = joined({name}, {rows, cols})) return {packed, nullptr};
  return {nullptr, &dense(entry(name), {rows, cols})};
}

const Weights* Parameters::joined(const std::vector<std::string>& names, host::WeightShape each) {
  Entries parts;
  for (const std::string& name : names) parts.push_back(&checked(name, each));
  const model::Entry& first = *parts[0];
  const auto joins = [&](const model::Entry* part) {
    return part->format == first.format && (parts.size() == 1 || part->planes.empty());
  };
  if (!first.packed() || !std::ranges::all_of(parts, joins)) return nullptr;
  if (const auto known = packed_.find(parts); known != packed_.end()) return known->second;

  Weights& weights = *model_.blaming(first, [&] {
    return &memory_.prepared_weights(first.format.c_str(), each.experts, each.rows * std::ssize(parts),
                                     each.cols);
  });
  std::vector<qc_arg>& planes = planes_.emplace_back();
  for (const model::PlaneShape& plane : first.planes)
    planes.push_back(qc_arg_tensor(plane.name.c_str(), &memory_.tensor(plane.dtype, plane.shape)));
  weights.planes = planes.data();
  weights.plane_count = planes.size();
  memory_.at_commit([this, parts, &weights] { model_.blaming(*parts[0], [&] { load(parts, weights); }); });
  return packed_[parts] = &weights;
}

void Parameters::load(const Entries& parts, const Weights& weights) const {
  const Registry& registry = memory_.registry();
  const host::Stream& stream = memory_.stream();
  std::vector<model::Packed> copies;
  std::vector<const char*> sources;
  for (const model::Entry* part : parts) {
    const bool mapped = part->stored != nullptr && !part->stored->big_endian;
    sources.push_back(static_cast<const char*>(
        mapped ? part->stored->data.data()
               : copies.emplace_back(model::read_packed(registry, *part)).weights.view().data));
  }
  for (size_t i = 0; i < weights.plane_count; ++i) {
    const Buffer& plane = copies[0].weights.planes()[i].tensor.buffer();
    stream.copy(weights.planes[i].value.tensor->data, plane.data(), plane.bytes());
  }

  const auto bytes_of = [&](int64_t rows) {
    return static_cast<int64_t>(registry.weights(weights.format, rows, weights.cols).bytes);
  };
  const int64_t step = kStagingBytes / bytes_of(kRowsPreparedTogether) * kRowsPreparedTogether;
  if (step == 0) throw Error(QC_INVALID_SHAPE, "its rows are too long to load");
  const int64_t part_rows = weights.rows / std::ssize(parts);
  const Plan prepare = registry.plan("prepare", memory_.device(), {{"format", weights.format}});
  Weights expert =
      registry.weights(weights.format, weights.rows, weights.cols, memory_.device(), Layout::prepared);
  for (int64_t index = 0; index < weights.experts; ++index) {
    expert.data = static_cast<char*>(weights.data) + index * expert.bytes;
    for (int64_t first = 0; first < weights.rows; first += step) {
      const int64_t end = std::min(first + step, weights.rows);
      Weights staged = registry.weights(weights.format, end - first, weights.cols, memory_.device());
      staged.data = staging_.data;
      for (int64_t row = first, count = 0; row < end; row += count) {
        count = std::min(end - row, part_rows - row % part_rows);
        stream.copy(static_cast<char*>(staged.data) + bytes_of(row - first),
                    sources[row / part_rows] + bytes_of(index * part_rows + row % part_rows),
                    bytes_of(count));
      }
      prepare.run({{"canonical", staged}, {"prepared", expert}, {"row_begin", first}}, stream.launch({}));
    }
  }
  stream.synchronize();
  for (const model::Entry* part : parts) model_.release_pages(*part, weights.bytes);
}

void Parameters::require_all_used(const model::Architecture& architecture) const {
  for (const model::Entry& entry : model_.entries()) {
    if (!used_.contains(entry.name) && !architecture.is_spare(entry.name))
      refuse("this host has no use for the tensor " + quote(entry.name) + ", so it cannot run the model");
  }
}

}  // namespace qc::generate
