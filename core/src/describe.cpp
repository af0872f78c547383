#include "describe.hpp"

#include "arguments.hpp"
#include "registry/dtype.hpp"

#include <nlohmann/json.hpp>

#include <set>

namespace qc::core {
namespace {

using Json = nlohmann::ordered_json;
using registry::Format;
using registry::Index;
using registry::Kernel;
using registry::Manifest;
using registry::Type;

// Descriptions and paths may hold bytes that are not UTF-8.
std::string serialise(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json or_null(const std::optional<int64_t>& number) { return number ? Json(*number) : Json(); }
Json or_null(const std::optional<registry::Expression>& expression) {
  return expression ? Json(expression->text()) : Json();
}

Json or_null(const qc_arg& arg, Type type) {
  if (arg.kind == QC_ARG_INT)
    return type == Type::boolean ? Json(arg.value.integer != 0) : Json(arg.value.integer);
  if (arg.kind == QC_ARG_FLOAT) return arg.value.real;
  return arg.kind == QC_ARG_STRING ? Json(arg.value.string) : Json();
}

const char* spell(const auto& spellings, auto value) { return spellings[static_cast<size_t>(value)]; }

Json array_of(const auto& items, auto convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json dtype_names(const std::vector<qc_dtype>& dtypes) {
  return array_of(dtypes, [](qc_dtype dtype) { return registry::dtype_info(dtype).name; });
}

Json kernel_json(const Kernel* kernel) {
  const registry::KernelEntry& entry = *kernel->entry;
  const bool cuda = entry.device_type == QC_CUDA;
  return {{"name", entry.name},
          {"plugin", kernel->plugin->name},
          {"operation", kernel->operation->name},
          {"format", or_null(kernel->format)},
          {"device", registry::device_type_name(entry.device_type)},
          {"min_arch", cuda ? Json(entry.min_arch) : Json()},
          {"max_arch", cuda ? or_null(entry.max_arch) : Json()},
          {"when", or_null(entry.when)},
          {"priority", entry.priority},
          {"status", entry.status},
          {"description", entry.description}};
}

std::vector<const Kernel*> available(std::vector<const Kernel*> kernels) {
  std::erase_if(kernels, [](const Kernel* kernel) { return !kernel->available(); });
  return kernels;
}

Json plugin_json(const Index& index, const Manifest& plugin) {
  const auto name_of = [](const auto& thing) { return thing.name; };
  const auto kernels = available(index.kernels_of(plugin));
  return {{"name", plugin.name},
          {"version", plugin.version},
          {"description", plugin.description},
          {"family", plugin.family},
          {"manifest", plugin.path},
          {"library", or_null(plugin.library)},
          {"abi", plugin.abi},
          {"formats", array_of(plugin.formats, name_of)},
          {"operations", array_of(plugin.operations, name_of)},
          {"interfaces", plugin.interfaces},
          {"kernels", array_of(kernels, kernel_json)}};
}

Json plane_json(const registry::Plane& plane) {
  return {{"name", plane.name},
          {"dtypes", dtype_names(plane.dtypes)},
          {"shape", registry::texts_of(plane.shape)},
          {"optional", plane.optional},
          {"row_axis", or_null(plane.row_axis)},
          {"col_axis", or_null(plane.col_axis)},
          {"description", plane.description}};
}

Json format_json(const Index& index, const Format& format, const Manifest& plugin) {
  const auto kernels = available(index.kernels_of(format));
  const auto weights_per_block = static_cast<double>(format.block_rows * format.block_length);
  return {{"name", format.name},
          {"plugin", plugin.name},
          {"description", format.description.empty() ? plugin.description : format.description},
          {"layout", format.layout},
          {"group", format.group},
          {"status", format.status},
          {"block_rows", format.block_rows},
          {"block_length", format.block_length},
          {"block_bytes", format.block_bytes},
          {"bits_per_weight", 8.0 * static_cast<double>(format.block_bytes) / weights_per_block},
          {"gguf_type", or_null(format.gguf_type)},
          {"planes", array_of(format.planes, plane_json)},
          {"example", format.example_block.empty()
                          ? Json()
                          : Json{{"block", format.example_block}, {"weights", format.example_weights}}},
          {"kernels", array_of(kernels, kernel_json)}};
}

Json form_json(const Operation& operation, const registry::Form& form) {
  return {{"dtypes",
           form.dtype_slot ? Json(operation.names_of(bit(*form.dtype_slot))) : dtype_names(form.dtypes)},
          {"shape", registry::texts_of(form.shape)},
          {"when", or_null(form.when)}};
}

Json dim_json(const Operation& operation, size_t slot) {
  const Parameter& dim = operation.parameters[slot];
  return {{"name", dim.name}, {"kind", spell(registry::kDimKinds, dim.dim_kind)}};
}

Json attribute_json(const Operation& operation, size_t slot) {
  const Parameter& parameter = operation.parameters[slot];
  const registry::Attribute& attribute = parameter.attribute;
  Json tensor;
  if (!parameter.forms.empty()) {
    const Json form = form_json(operation, parameter.forms[0]);
    tensor = {{"dtype", form["dtypes"][0]}, {"shape", form["shape"]}};
  }
  return {{"name", parameter.name},
          {"type", spell(registry::kTypes, attribute.type)},
          {"values", operation.scope[slot].words},
          {"default", attribute.default_word.empty() ? or_null(attribute.default_number, attribute.type)
                                                     : Json(attribute.default_word)},
          {"optional", parameter.optional},
          {"min", or_null(attribute.min, attribute.type)},
          {"max", or_null(attribute.max, attribute.type)},
          {"at", attribute.at_run ? "run" : "plan"},
          {"tensor", tensor},
          {"description", parameter.description}};
}

Json tensor_json(const Operation& operation, size_t slot) {
  const Parameter& tensor = operation.parameters[slot];
  return {{"name", tensor.name},
          {"access", spell(registry::kAccesses, tensor.access)},
          {"optional", tensor.optional},
          {"strides", spell(registry::kStrides, tensor.strides)},
          {"may_alias", operation.names_of(tensor.may_alias)},
          {"fill", tensor.hints.fill},
          {"limit", or_null(tensor.hints.limit)},
          {"compare", tensor.hints.compare},
          {"if_bad", tensor.hints.if_bad != nullptr ? Json(tensor.hints.if_bad) : Json()},
          {"description", tensor.description},
          {"forms", array_of(tensor.forms, [&](const auto& form) { return form_json(operation, form); })}};
}

Json weights_json(const Operation& operation, size_t slot) {
  const Parameter& weights = operation.parameters[slot];
  return {{"name", weights.name},
          {"format", operation.parameters[weights.format_slot].name},
          {"shape", registry::texts_of(weights.forms[0].shape)},
          {"layout", spell(registry::kWeightsLayouts, weights.layout)},
          {"access", spell(registry::kAccesses, weights.access)},
          {"optional", weights.optional},
          {"planes", weights.planes},
          {"description", weights.description}};
}

Json rule_json(const registry::Rule& rule) {
  return {{"check", rule.check.text()}, {"message", rule.message}};
}

Json operation_json(const Index& index, const Operation& operation, const Manifest& plugin) {
  const auto kernels = available(index.kernels_of(operation));
  std::set<std::string> devices;
  std::set<std::string> formats;
  for (const Kernel* kernel : kernels) {
    devices.insert(registry::device_type_name(kernel->entry->device_type));
    if (!kernel->format.empty()) formats.insert(kernel->format);
  }
  if (operation.format_slot &&
      std::ranges::any_of(kernels, [](const Kernel* kernel) { return kernel->format.empty(); }))
    formats.insert(index.format_names().begin(), index.format_names().end());
  const auto each = [&](Mask slots, Json (*convert)(const Operation&, size_t)) {
    Json array = Json::array();
    for_each_slot(slots, [&](size_t slot) { array.push_back(convert(operation, slot)); });
    return array;
  };
  return {{"name", operation.name},
          {"plugin", plugin.name},
          {"family", operation.family},
          {"description", operation.description},
          {"aliases", operation.aliases},
          {"contract_keys", operation.contract_keys},
          {"devices", Names(devices.begin(), devices.end())},
          {"formats", Names(formats.begin(), formats.end())},
          {"dims", each(operation.dims, dim_json)},
          {"attributes", each(operation.attributes, attribute_json)},
          {"tensors", each(operation.tensors, tensor_json)},
          {"weights", each(operation.weights, weights_json)},
          {"rules", array_of(operation.rules, rule_json)},
          {"kernels", array_of(kernels, kernel_json)}};
}

Json folder_json(const registry::Folder& folder) {
  return {{"path", folder.path}, {"source", folder.source}, {"exists", folder.exists}};
}

Json problem_json(const registry::Problem& problem) {
  return {{"kind", problem.kind},
          {"file", problem.file},
          {"plugin", or_null(problem.plugin)},
          {"message", problem.message},
          {"remedy", problem.remedy}};
}

Json discovery_json(const registry::Discovery& discovery) {
  return {{"folders", array_of(discovery.folders, folder_json)},
          {"problems", array_of(discovery.problems, problem_json)}};
}

Json plan_json(const qc_plan& plan) {
  const Settings& settings = plan.settings;
  const ReadyKernel& chosen = plan.chosen;
  Json values = Json::object();
  for (size_t slot = 0; slot < settings.values.size(); ++slot) {
    const qc_arg& value = settings.values[slot];
    if (value.kind != QC_ARG_NONE)
      values[value.name] = or_null(value, settings.operation->parameters[slot].attribute.type);
  }
  const auto candidate_json = [&](const Candidate& candidate) -> Json {
    return {{"plugin", candidate.kernel->plugin->name},
            {"kernel", candidate.kernel->entry->name},
            {"chosen", candidate.kernel == chosen.kernel},
            {"reason", candidate.reason}};
  };
  const std::string& ranking = std::ranges::find(plan.candidates, chosen.kernel, &Candidate::kernel)->reason;
  return {{"operation", settings.operation->name},
          {"device", registry::device_type_name(settings.device.type)},
          {"arch", plan.arch != 0 ? Json(plan.arch) : Json()},
          {"plugin", chosen.kernel->plugin->name},
          {"kernel", chosen.kernel->entry->name},
          {"format", settings.format() != nullptr ? Json(settings.format()) : Json()},
          {"variant", chosen.variant},
          {"reason", chosen.reason.empty() ? ranking : chosen.reason},
          {"workspace_bytes", chosen.workspace_bytes},
          {"values", values},
          {"candidates", array_of(plan.candidates, candidate_json)}};
}

}  // namespace

const std::string& describe(const qc_registry& registry, qc_subject subject, const char* name) {
  const Index& index = registry.index;
  const auto kept = [&](const void* thing, auto build) -> const std::string& {
    const std::lock_guard lock(registry.descriptions_mutex);
    std::string& text = registry.descriptions[thing];
    if (text.empty()) text = serialise(build());
    return text;
  };
  if (subject == QC_DISCOVERY) return kept(&index, [&] { return discovery_json(index.discovery()); });
  if (subject == QC_PLUGIN) {
    const Manifest& plugin = index.plugin(text_argument(name, "name"));
    return kept(&plugin, [&] { return plugin_json(index, plugin); });
  }
  if (subject == QC_FORMAT) {
    const auto format = index.format(text_argument(name, "name"));
    return kept(format.thing, [&] { return format_json(index, *format.thing, *format.plugin); });
  }
  if (subject != QC_OPERATION) fail(QC_INVALID_ARGUMENT, "unknown subject ", subject);
  const auto operation = index.operation(text_argument(name, "name"));
  return kept(operation.thing, [&] { return operation_json(index, *operation.thing, *operation.plugin); });
}

const std::string& describe(const qc_plan& plan) {
  std::call_once(plan.described, [&] { plan.description = serialise(plan_json(plan)); });
  return plan.description;
}

}  // namespace qc::core
