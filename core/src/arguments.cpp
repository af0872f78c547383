#include "arguments.hpp"

#include "registry/dtype.hpp"
#include "weights.hpp"

#include <cmath>
#include <cstring>

namespace qc::core {
namespace {

using registry::Type;

constexpr std::array kKindNames{"nothing", "an integer", "a float", "a string", "a tensor", "weights"};

int32_t kind_of(const Operation& operation, size_t slot) {
  if (holds(operation.tensors, slot)) return QC_ARG_TENSOR;
  if (holds(operation.weights, slot)) return QC_ARG_WEIGHTS;
  if (holds(operation.dims, slot)) return QC_ARG_INT;
  const Type type = operation.parameters[slot].attribute.type;
  if (type == Type::real) return QC_ARG_FLOAT;
  return type == Type::integer || type == Type::boolean ? QC_ARG_INT : QC_ARG_STRING;
}

void check_kind(const Operation& operation, size_t slot, const qc_arg& arg) {
  const int32_t wanted = kind_of(operation, slot);
  if (arg.kind == wanted || (wanted == QC_ARG_FLOAT && arg.kind == QC_ARG_INT)) return;
  const bool or_tensor = holds(operation.attributes, slot) && !operation.parameters[slot].forms.empty();
  if (or_tensor && arg.kind == QC_ARG_TENSOR) return;
  const auto kind = static_cast<size_t>(arg.kind);
  fail(QC_INVALID_ARGUMENT, arg.name, " must be ", kKindNames[static_cast<size_t>(wanted)],
       or_tensor ? " or a tensor" : "", ", but is ",
       kind < kKindNames.size() ? std::string(kKindNames[kind]) : cat("of the unknown kind ", arg.kind));
}

}  // namespace

Arguments::Arguments(const Operation& operation, const qc_arg* args, uint64_t count) {
  if (count != 0) not_null(args, "args");
  for (uint64_t i = 0; i < count; ++i) {
    const qc_arg& arg = args[i];
    if (arg.kind == QC_ARG_NONE) continue;
    if (arg.name == nullptr) fail(QC_INVALID_ARGUMENT, "argument ", i, " has no name");
    const auto slot = operation.find(arg.name);
    if (!slot) {
      const Names names = operation.names_of(bit(operation.parameters.size()) - 1);
      fail(QC_INVALID_ARGUMENT, "unknown argument ", quote(arg.name), suggest_or_list(arg.name, names));
    }
    if (holds(given_, *slot)) fail(QC_INVALID_ARGUMENT, arg.name, " is given twice");
    check_kind(operation, *slot, arg);
    if (arg.kind == QC_ARG_TENSOR) {
      checked_tensor(arg.value.tensor, arg.name);
      tensors_ |= bit(*slot);
    } else if (arg.kind == QC_ARG_WEIGHTS) {
      checked_weights(arg.value.weights, arg.name);
    } else if (arg.kind == QC_ARG_STRING) {
      not_null(arg.value.string, arg.name);
    } else if (holds(operation.dims, *slot) && !extents_fit({&arg.value.integer, 1}, kMostElements)) {
      fail(QC_INVALID_SHAPE, arg.name, " is ", arg.value.integer, ", but a dimension is from 0 to 2^56");
    }
    given_ |= bit(*slot);
    by_slot_[*slot] = &arg;
  }
}

bool extents_fit(std::span<const int64_t> extents, int64_t limit) {
  int64_t product = 1;
  for (const int64_t extent : extents) {
    if (extent < 0 || __builtin_mul_overflow(product, std::max<int64_t>(extent, 1), &product)) return false;
  }
  return product <= limit;
}

const qc_tensor& checked_tensor(const qc_tensor* tensor, const char* name) {
  const qc_tensor& view = sized(tensor, QC_TENSOR_SIZE, name);
  if (registry::dtype_info(view.dtype).bytes == 0)
    fail(QC_UNSUPPORTED_DTYPE, name, " has the unknown dtype ", view.dtype);
  if (view.rank < 0 || view.rank > QC_MAX_RANK) {
    fail(QC_INVALID_SHAPE, name, " has rank ", view.rank, ", but a rank is from 0 to ", QC_MAX_RANK);
  }
  const std::span shape(view.shape, static_cast<size_t>(view.rank));
  if (!extents_fit(shape, kMostElements)) {
    fail(QC_INVALID_SHAPE, name, " has the shape ", shape_text(shape),
         ", which is negative or has more than 2^56 elements");
  }
  return view;
}

qc_arg read_number(const Parameter& parameter, const qc_arg& arg) {
  const registry::Attribute& attribute = parameter.attribute;
  const bool real = attribute.type == Type::real;
  qc_arg value =
      real && arg.kind == QC_ARG_INT ? qc_arg_float(nullptr, static_cast<double>(arg.value.integer)) : arg;
  value.name = parameter.name.c_str();
  const auto refuse = [&](const auto&... wanted) {
    fail(QC_INVALID_ARGUMENT, parameter.name, " is ", show_value(value), ", but must be ", wanted...);
  };
  const auto less = [&](const qc_arg& a, const qc_arg& b) {
    return a.kind == b.kind && (real ? a.value.real < b.value.real : a.value.integer < b.value.integer);
  };
  if (real && std::isnan(value.value.real)) refuse("a number");
  if (attribute.type == Type::boolean && value.value.integer != 0 && value.value.integer != 1)
    refuse("0 or 1");
  if (less(value, attribute.min)) refuse("at least ", show_value(attribute.min));
  if (less(attribute.max, value)) refuse("at most ", show_value(attribute.max));
  return value;
}

bool same_value(const qc_arg& a, const qc_arg& b) {
  if (a.kind != b.kind) return false;
  if (a.kind == QC_ARG_INT) return a.value.integer == b.value.integer;
  if (a.kind == QC_ARG_FLOAT) return a.value.real == b.value.real;
  return a.kind == QC_ARG_STRING && std::strcmp(a.value.string, b.value.string) == 0;
}

std::string show_value(const qc_arg& arg) {
  if (arg.kind == QC_ARG_INT) return cat(arg.value.integer);
  if (arg.kind == QC_ARG_FLOAT) return cat(arg.value.real);
  return arg.kind == QC_ARG_STRING ? quote(arg.value.string) : kKindNames[static_cast<size_t>(arg.kind)];
}

std::string show_device(qc_device device) {
  if (same_device(device, {QC_CPU, 0})) return "cpu";
  if (device.type != QC_CPU && device.type != QC_CUDA) return cat("the unknown device type ", device.type);
  return cat(registry::device_type_name(device.type), ":", device.ordinal);
}

bool check_rule(const Operation& operation, const registry::Rule& rule, const Bindings& bindings) {
  const registry::Outcome outcome = rule.check.evaluate(bindings);
  if (!outcome.is_false()) return outcome.known();
  const Mask used = rule.check.values_used();
  const std::string values = registry::show_values(operation.scope, used, bindings);
  fail((used & operation.dims) != 0 ? QC_INVALID_SHAPE : QC_INVALID_ARGUMENT, rule.message, " (",
       rule.check.text(), outcome.known() ? " is false" : " overflows or divides by zero",
       values.empty() ? "" : " with ", values, ")");
}

}  // namespace qc::core
