#include "harness/operands.hpp"

#include "common/samples.hpp"
#include "harness/contents.hpp"

namespace qc::harness {
namespace {

// With standard normal inputs, sums of 32 to 10000 products are then neither lost beside a bias nor far
// from an activation's bend.
constexpr float weight_sigma = 0.05F;
// Beside int8 codes the positive values are scales, which at this size keep products within f16.
constexpr float int8_scale_size = 0x1p-8F;
constexpr uint64_t distinct_weights = 3;

void declare_weights(const Registry& registry, const Parameter& parameter, const Case& call, Operands& into) {
  std::vector<int64_t> extents{1};
  for (const std::string& axis : parameter.shape) extents.push_back(evaluate(axis, all_numbers(call)));
  const auto last = extents.rbegin();
  const std::string& format = call.words.at(parameter.format_attribute);

  Operand operand;
  operand.kind = Operand::Kind::weights;
  operand.name = parameter.name;
  operand.access = parameter.access;
  operand.descriptor = registry.weights(format.c_str(), last[1], last[0], cpu,
                                        parameter.layout.value_or(call.layout), last[2]);
  operand.shape = Tensor(nullptr, QC_U8, {static_cast<int64_t>(operand.descriptor.bytes)});
  into.push_back(operand);

  if (!parameter.has_planes) return;
  operand.kind = Operand::Kind::plane;
  for (const host::PlaneInfo& plane : host::format_info(registry, format).planes) {
    if (plane.optional) continue;
    operand.name = plane.name;
    operand.shape = registry.plane_shape(operand.descriptor, plane.name.c_str());
    into.push_back(operand);
  }
}

// Full of the value that the case gives it, or of its default.
void declare_attribute(const TensorAttribute& attribute, const Case& call, Operands& into) {
  std::optional<double> value = attribute.usual;
  if (call.reals.contains(attribute.name)) value = call.reals.at(attribute.name);
  if (call.numbers.contains(attribute.name)) value = static_cast<double>(call.numbers.at(attribute.name));
  if (!value) value = attribute.min;
  if (!value || attribute.dtype == 0 || attribute.shape.size() != 1) return;
  Operand& operand = into.emplace_back();
  operand.kind = Operand::Kind::attribute;
  operand.name = attribute.name;
  operand.shape = Tensor(nullptr, attribute.dtype, {evaluate(attribute.shape[0], all_numbers(call))});
  const host::Bytes one = element_bytes(*value, attribute.dtype);
  for (int64_t i = 0; i < operand.shape.elements(); ++i)
    operand.contents.insert(operand.contents.end(), one.begin(), one.end());
}

Compare comparison(Compare declared, qc_dtype dtype) {
  if (declared == Compare::codes) return is_float(dtype) ? Compare::elements : declared;
  return is_float(dtype) ? declared : Compare::bits;
}

}  // namespace

bool is_float(qc_dtype dtype) { return dtype == QC_F16 || dtype == QC_BF16 || dtype == QC_F32; }

uint64_t dense_bytes(const Tensor& shape) {
  return static_cast<uint64_t>(shape.elements()) * qc_dtype_bytes(shape.dtype);
}

Numbers all_numbers(const Case& call) {
  Numbers names = call.dims;
  names.insert(call.numbers.begin(), call.numbers.end());
  return names;
}

std::vector<Arg> named_arguments(const Case& call) {
  std::vector<Arg> args;
  for (const auto& [name, extent] : call.dims) args.emplace_back(name.c_str(), extent);
  for (const auto& [name, word] : call.words) args.emplace_back(name.c_str(), word);
  for (const auto& [name, number] : call.numbers) args.emplace_back(name.c_str(), number);
  for (const auto& [name, real] : call.reals) args.emplace_back(name.c_str(), real);
  return args;
}

Operands declare_operands(const Registry& registry, const Declaration& declaration, const Case& call,
                          const Plan& plan) {
  Operands operands;
  for (const Parameter& parameter : declaration.parameters) {
    if (parameter.optional && !call.optionals.contains(parameter.name)) continue;
    if (parameter.is_weights) {
      declare_weights(registry, parameter, call, operands);
      continue;
    }
    Operand& operand = operands.emplace_back();
    operand.name = parameter.name;
    operand.access = parameter.access;
    operand.strides = parameter.strides;
    operand.shape = plan.shape(parameter.name.c_str());
    operand.compare = comparison(parameter.compare, operand.shape.dtype);
  }
  if (!call.has_bad_data) return operands;
  for (const TensorAttribute& attribute : declaration.tensor_attributes)
    declare_attribute(attribute, call, operands);
  return operands;
}

host::OwnedWeights Filler::weights_like(const Weights& descriptor, uint64_t seed) {
  const std::pair<std::string, uint64_t> key{descriptor.format, seed % distinct_weights};
  if (!seeds_.contains(key)) seeds_[key] = host::seed_weights(registry_, key.first, key.second, weight_sigma);
  const host::OwnedWeights canonical = host::tile_weights(
      registry_, seeds_.at(key), {descriptor.rows, descriptor.cols, descriptor.experts}, cpu);
  return descriptor.layout == QC_CANONICAL ? canonical : host::prepare(registry_, canonical);
}

void Filler::fill(const Declaration& declaration, const Case& call, uint64_t seed, Operands& operands) {
  host::Random seeds(seed);
  host::OwnedWeights weights;
  uint64_t weights_seed = seed;
  const bool has_int8 = std::any_of(operands.begin(), operands.end(),
                                    [](const Operand& operand) { return operand.shape.dtype == QC_I8; });
  for (Operand& operand : operands) {
    if (operand.access == Access::out || operand.kind == Operand::Kind::attribute) continue;
    const auto is_named = [&](const auto& other) { return other.name == operand.name; };
    if (operand.kind == Operand::Kind::weights) {
      weights = weights_like(operand.descriptor, weights_seed++);
      operand.contents = host::read_bytes(weights.buffer());
    } else if (operand.kind == Operand::Kind::plane) {
      operand.contents = host::read_bytes(
          std::find_if(weights.planes().begin(), weights.planes().end(), is_named)->tensor.buffer());
    } else {
      const Parameter& parameter =
          *std::find_if(declaration.parameters.begin(), declaration.parameters.end(), is_named);
      operand.contents = tensor_contents(parameter, operand.shape, all_numbers(call),
                                         has_int8 ? int8_scale_size : 1, seeds.next());
    }
  }
}

}  // namespace qc::harness
