#include "checkpoint_api/parameter.hpp"

#include "core/src/errors.hpp"
#include "model/layer.hpp"

namespace qc::checkpoint_api {
namespace {

using core::fail;

constexpr int64_t kStagingBytes = 16 << 20;
constexpr int64_t kRowsPreparedTogether = 64;

uint64_t aligned(uint64_t bytes) {
  return model::ceil_div(bytes, QC_WORKSPACE_ALIGNMENT) * QC_WORKSPACE_ALIGNMENT;
}

void place(qc_parameter& parameter, void*& data, uint64_t bytes) {
  parameter.offsets.emplace_back(&data, aligned(parameter.bytes));
  parameter.bytes = aligned(parameter.bytes) + bytes;
}

void place(qc_parameter& parameter, Tensor& tensor, qc_dtype dtype, const model::Shape& shape) {
  tensor = Tensor(nullptr, dtype, shape, parameter.device);
  place(parameter, tensor.data, tensor.elements() * qc_dtype_bytes(dtype));
}

void check_request(const qc_parameter_request& request) {
  core::check_flags(request.flags, QC_PARAMETER_CANONICAL | QC_PARAMETER_TAKES_PERM, "the request");
  if (request.name_count == 0) fail(QC_INVALID_ARGUMENT, "the request names no tensor");
  core::not_null(request.names, "request->names");
  const auto [type, ordinal] = request.device;
  if (type == QC_CUDA ? ordinal < 0 : type != QC_CPU || ordinal != 0) {
    fail(QC_INVALID_ARGUMENT, "the request's device has the type ", type, " and the ordinal ", ordinal,
         ", but must be {QC_CPU, 0} or {QC_CUDA, a GPU's number}");
  }
  if (const qc_dtype dtype = request.dtype;
      dtype != 0 && dtype != QC_F16 && dtype != QC_BF16 && dtype != QC_F32) {
    const char* name = qc_dtype_name(dtype);
    fail(QC_UNSUPPORTED_DTYPE, "the request's dtype is ", name != nullptr ? name : cat(dtype),
         ", but must be f16, bf16, f32 or 0");
  }
}

const model::Entry& entry_named(const model::Model& source, const std::string& name) {
  if (const model::Entry* found = source.find(name)) return *found;
  Names known;
  for (const model::Entry& entry : source.entries()) known.push_back(printable(entry.name));
  throw checkpoint::Error(source.path(), unknown_name("tensor", name, known));
}

void check_joining(const model::Entry& first, const model::Entry& part) {
  if (!part.packed() || !part.planes.empty() || part.permuted) {
    fail(QC_INVALID_ARGUMENT, quote(part.name),
         !part.packed() ? " is dense" : (part.permuted ? " is permuted" : " has planes"),
         ", so it cannot be joined to another");
  }
  if (part.format != first.format)
    fail(QC_UNSUPPORTED_FORMAT, "it is ", first.format, ", but ", quote(part.name), " is ", part.format);
  const host::WeightShape one = first.weight_shape();
  if (const host::WeightShape other = part.weight_shape();
      other.experts != one.experts || other.cols != one.cols) {
    fail(QC_INVALID_SHAPE, "it is ", shape_text(first.shape), " and ", quote(part.name), " is ",
         shape_text(part.shape), ", but joined weights may differ only in rows");
  }
}

void describe_dense(qc_parameter& parameter, qc_dtype wanted) {
  const model::Entry& entry = parameter.first();
  if (entry.dtype() == 0) fail(QC_UNSUPPORTED_DTYPE, "no dtype or plugin stands for the type ", entry.origin);
  place(parameter, parameter.dense, wanted != 0 && entry.is_float() ? wanted : entry.dtype(), entry.shape);
}

void describe_packed(qc_parameter& parameter, uint32_t flags) {
  const Registry& registry = parameter.checkpoint->registry;
  const model::Entry& first = parameter.first();
  if (first.permuted && (flags & QC_PARAMETER_TAKES_PERM) == 0) {
    fail(QC_UNSUPPORTED_LAYOUT,
         "its columns are permuted (act-order); set QC_PARAMETER_TAKES_PERM, and pass its perm to each "
         "product");
  }
  int64_t rows = 0;
  for (const model::Entry* part : parameter.parts) {
    parameter.rows.emplace_back(registry, *part);
    rows += part->weight_shape().rows;
  }
  const host::WeightShape shape = first.weight_shape();
  const Layout layout = (flags & QC_PARAMETER_CANONICAL) != 0 ? Layout::canonical : Layout::prepared;
  Weights& weights = parameter.weights =
      registry.weights(first.format.c_str(), rows, shape.cols, parameter.device, layout, shape.experts);
  place(parameter, weights.data, weights.bytes);
  parameter.planes.resize(first.planes.size());
  for (const model::PlaneShape& plane : first.planes) {
    Tensor& tensor = parameter.planes[parameter.plane_args.size()];
    place(parameter, tensor, plane.dtype, plane.shape);
    parameter.plane_args.push_back(qc_arg_tensor(plane.name.c_str(), &tensor));
  }
  weights.planes = parameter.plane_args.data();
  weights.plane_count = parameter.plane_args.size();
  if (first.permuted) place(parameter, parameter.perm, QC_I32, {shape.cols});

  const int64_t group_bytes = std::max<int64_t>(parameter.rows[0].bytes(kRowsPreparedTogether), 1);
  parameter.rows_at_once =
      std::min(rows, std::max<int64_t>(kStagingBytes / group_bytes, 1) * kRowsPreparedTogether);
  if (layout == Layout::canonical) return;
  parameter.prepare = registry.plan("prepare", parameter.device, {{"format", weights.format}});
  parameter.workspace_bytes =
      parameter.prepare->workspace_bytes() + parameter.rows[0].bytes(parameter.rows_at_once);
}

}  // namespace

std::unique_ptr<qc_parameter> create_parameter(const qc_checkpoint& checkpoint,
                                               const qc_parameter_request& request) {
  check_request(request);
  auto parameter = std::make_unique<qc_parameter>();
  parameter->checkpoint = checkpoint.shared_from_this();
  parameter->device = request.device;
  for (const char* name : std::span(request.names, request.name_count))
    parameter->parts.push_back(&entry_named(checkpoint.model, core::text_argument(name, "a name")));
  const model::Entry& first = parameter->first();
  parameter->label = checkpoint::Error(checkpoint.model.path(), "tensor " + quote(first.name)).what();
  core::in_context(parameter->label, [&] {
    for (const model::Entry* part : parameter->parts) {
      if (request.name_count > 1) check_joining(first, *part);
    }
    first.packed() ? describe_packed(*parameter, request.flags) : describe_dense(*parameter, request.dtype);
  });
  return parameter;
}

}  // namespace qc::checkpoint_api
