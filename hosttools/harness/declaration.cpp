#include "harness/declaration.hpp"

#include "common/gpu_info.hpp"

#include <nlohmann/json.hpp>

namespace qc::harness {
namespace {

using Json = nlohmann::json;

std::string text(const Json& object, const char* key) {
  return object.at(key).is_null() ? "" : object.at(key).get<std::string>();
}

// `spellings` is in the enum's order.
template <class Enum>
Enum word(const Json& object, const char* key, std::initializer_list<std::string_view> spellings) {
  const auto* found = std::find(spellings.begin(), spellings.end(), text(object, key));
  if (found == spellings.end()) {
    throw Error(QC_NOT_IMPLEMENTED,
                text(object, "name") + ": the harness knows no " + key + " " + text(object, key));
  }
  return static_cast<Enum>(found - spellings.begin());
}

Parameter read_parameter(const Json& json) {
  Parameter parameter;
  parameter.name = text(json, "name");
  parameter.access = word<Access>(json, "access", {"in", "out", "inout"});
  parameter.optional = json.at("optional").get<bool>();
  return parameter;
}

Parameter read_tensor(const Json& json) {
  Parameter tensor = read_parameter(json);
  tensor.strides = word<Strides>(json, "strides", {"rows", "dense", "any"});
  tensor.fill = word<Fill>(json, "fill",
                           {"normal", "positive", "bytes", "permutation", "index", "offsets", "distinct",
                            "ascending", "descending", "finite", "earlier", "later", "small", "decay"});
  tensor.limit = text(json, "limit");
  tensor.compare = word<Compare>(json, "compare", {"elements", "rows", "bits", "codes"});
  if (!text(json, "if_bad").empty())
    tensor.if_bad = word<IfBad>(json, "if_bad", {"fault", "skips", "spreads", "may_pass", "drops"});
  return tensor;
}

Parameter read_weights(const Json& json) {
  Parameter weights = read_parameter(json);
  weights.is_weights = true;
  weights.format_attribute = text(json, "format");
  weights.shape = json.at("shape").get<std::vector<std::string>>();
  if (text(json, "layout") != "any") weights.layout = word<Layout>(json, "layout", {"canonical", "prepared"});
  weights.has_planes = json.at("planes").get<bool>();
  return weights;
}

TensorAttribute read_tensor_attribute(const Json& json) {
  const auto number = [&](const char* key) {
    return json.at(key).is_number() ? std::optional(json.at(key).get<double>()) : std::nullopt;
  };
  const Json& tensor = json.at("tensor");
  TensorAttribute attribute{text(json, "name"),
                            0,
                            tensor.at("shape").get<std::vector<std::string>>(),
                            number("default"),
                            number("min"),
                            number("max")};
  for (const qc_dtype dtype : {QC_F32, QC_I32, QC_U32, QC_I64}) {
    if (text(tensor, "dtype") == qc_dtype_name(dtype)) attribute.dtype = dtype;
  }
  return attribute;
}

Kernel read_kernel(const Json& json) {
  Kernel kernel;
  kernel.name = text(json, "plugin") + '/' + text(json, "name");
  kernel.format = text(json, "format");
  kernel.device_type = text(json, "device") == "cpu" ? QC_CPU : QC_CUDA;
  if (!json.at("min_arch").is_null()) kernel.min_arch = json.at("min_arch").get<int32_t>();
  if (!json.at("max_arch").is_null()) kernel.max_arch = json.at("max_arch").get<int32_t>();
  return kernel;
}

registry::Scope read_scope(const Json& json) {
  using Kind = registry::Symbol::Kind;
  registry::Scope scope;
  for (const Json& dim : json.at("dims")) scope.push_back({text(dim, "name"), Kind::dimension, {}});
  for (const Json& attribute : json.at("attributes")) {
    const std::string name = text(attribute, "name");
    const std::string type = text(attribute, "type");
    const bool is_word = type == "choice" || type == "dtype" || type == "format";
    scope.push_back({name,
                     type == "dtype" ? Kind::dtype
                     : is_word       ? Kind::word
                                     : Kind::number,
                     is_word ? attribute.at("values").get<Names>() : Names{}});
    if (type != "format") continue;
    for (const char* field : registry::kBlockFields) scope.push_back({name + field, Kind::number, {}});
  }
  for (const char* operands : {"weights", "tensors"}) {
    for (const Json& operand : json.at(operands)) scope.push_back({text(operand, "name"), Kind::opaque, {}});
  }
  return scope;
}

}  // namespace

Declaration read_declaration(const Registry& registry, const std::string& operation) {
  const Json json = Json::parse(registry.describe(QC_OPERATION, operation.c_str()));
  Declaration declaration;
  declaration.name = text(json, "name");
  for (const Json& dim : json.at("dims")) {
    declaration.dims.push_back({text(dim, "name"), text(dim, "kind") == "bound"});
  }
  for (const Json& attribute : json.at("attributes")) {
    const std::string name = text(attribute, "name");
    const std::string type = text(attribute, "type");
    if (type == "bool") declaration.flags.push_back(name);
    if (type == "int") declaration.integers.push_back(name);
    if (type == "float" && attribute.at("default").is_null() && !attribute.at("optional").get<bool>())
      declaration.required_reals.push_back(name);
    if (!attribute.at("tensor").is_null())
      declaration.tensor_attributes.push_back(read_tensor_attribute(attribute));
    if (type == "format") declaration.format_attributes.push_back(name);
    if (name == "format") declaration.own_formats = attribute.at("values").get<std::vector<std::string>>();
    if (type != "choice" && type != "dtype") continue;
    declaration.choices.push_back(
        {name, attribute.at("values").get<std::vector<std::string>>(), type == "dtype"});
  }
  for (const Json& weights : json.at("weights")) declaration.parameters.push_back(read_weights(weights));
  for (const Json& tensor : json.at("tensors")) declaration.parameters.push_back(read_tensor(tensor));
  declaration.scope = read_scope(json);
  for (const Json& rule : json.at("rules"))
    declaration.rules.emplace_back(text(rule, "check"), registry::Place{}, declaration.scope);
  for (const Json& kernel : json.at("kernels")) declaration.kernels.push_back(read_kernel(kernel));
  return declaration;
}

std::string kernel_of(const Plan& plan) {
  const Json json = Json::parse(plan.describe());
  return text(json, "plugin") + '/' + text(json, "kernel");
}

std::vector<Kernel> kernels_for(const Registry& registry, const Declaration& declaration,
                                const std::string& format, Device device) {
  const qc_gpu_info gpu = device.type == QC_CUDA ? host::gpu_info(registry, device) : qc_gpu_info{};
  std::vector<Kernel> kernels = declaration.kernels;
  std::erase_if(kernels, [&](const Kernel& kernel) {
    return kernel.device_type != device.type || (!kernel.format.empty() && kernel.format != format) ||
           gpu.arch < kernel.min_arch || gpu.arch > kernel.max_arch;
  });
  return kernels;
}

}  // namespace qc::harness
