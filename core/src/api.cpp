// The functions of quixicore.h and the host table of plugin.h.
#include "describe.hpp"
#include "library.hpp"
#include "plan.hpp"
#include "registry/dtype.hpp"
#include "sharing.hpp"
#include "weights.hpp"

#include <cstdlib>
#include <sstream>

using namespace qc::core;
using qc::registry::Folder;

namespace {

std::vector<Folder> folders_to_search(const qc_open_options* options) {
  std::vector<Folder> folders;
  if (options != nullptr) {
    check_flags(sized(options, QC_OPEN_OPTIONS_SIZE, "options").flags, QC_OPEN_NAMED_FOLDERS_ONLY, "options");
    for (uint64_t i = 0; i < options->folder_count; ++i) {
      not_null(options->folders, "options->folders");
      folders.push_back({text_argument(options->folders[i], "a folder"), "host"});
    }
    if ((options->flags & QC_OPEN_NAMED_FOLDERS_ONLY) != 0) return folders;
  }
  // A set-user-ID host must not load code that its caller names.
  const char* variable = secure_getenv("QUIXICORE_PLUGIN_PATH");
  std::istringstream entries(variable != nullptr ? variable : "");
  for (std::string path; std::getline(entries, path, ':');) folders.push_back({path, "environment"});
  folders.push_back({own_plugin_folder(), "library"});
  return folders;
}

std::vector<const char*> pointers_to(const qc::Names& names) {
  std::vector<const char*> pointers;
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

// The format of weights whose shape suits it.
auto format_of(const qc_registry* registry, const qc_weights* weights) {
  const auto format =
      not_null(registry, "registry").index.format(checked_weights(weights, "the weights").format);
  check_whole_blocks(*format.thing, "the weights", weights->rows, weights->cols);
  return format;
}

qc_status host_argument(const qc_planning* planning, const char* name, uint32_t* slot, qc_arg* planned) {
  return guard([&] { ask_about(not_null(planning, "planning"), name, slot, planned); });
}

}  // namespace

const qc_host& qc::core::host_table() {
  static constexpr qc_host host{QC_SIZE_THROUGH(qc_host, weights_size),
                                QC_PLUGIN_ABI,
                                set_error,
                                last_error,
                                host_argument,
                                qc_plan_create,
                                qc_plan_destroy,
                                qc_plan_workspace_bytes,
                                qc_run,
                                qc_weights_size};
  return host;
}

std::shared_ptr<qc_registry> qc::core::share(const qc_registry& registry) {
  return std::const_pointer_cast<qc_registry>(registry.shared_from_this());
}

const char* qc_last_error() { return last_error(); }
const char* qc_version() { return QUIXICORE_VERSION; }

const char* qc_dtype_name(qc_dtype dtype) { return qc::registry::dtype_info(dtype).name; }
qc_dtype qc_dtype_from_name(const char* name) {
  return name == nullptr ? 0 : qc::registry::dtype_named(name);
}
size_t qc_dtype_bytes(qc_dtype dtype) { return qc::registry::dtype_info(dtype).bytes; }

qc_status qc_open(const qc_open_options* options, qc_registry** registry) {
  return guard([&] {
    not_null(registry, "registry") = nullptr;
    const auto opened = std::make_shared<qc_registry>(qc::registry::discover(folders_to_search(options)));
    opened->lists[QC_PLUGIN] = pointers_to(opened->index.plugin_names());
    opened->lists[QC_FORMAT] = pointers_to(opened->index.format_names());
    opened->lists[QC_OPERATION] = pointers_to(opened->index.operation_names());
    opened->host_reference = opened;
    *registry = opened.get();
  });
}

void qc_close(qc_registry* registry) {
  if (registry != nullptr) std::shared_ptr<qc_registry>().swap(registry->host_reference);
}

qc_status qc_list(const qc_registry* registry, qc_subject subject, const char* const** names,
                  uint64_t* count) {
  return guard([&] {
    const auto& lists = not_null(registry, "registry").lists;
    if (!lists.contains(subject)) {
      fail(QC_INVALID_ARGUMENT, "the subject is ", subject,
           ", but only plugins, formats and operations have lists");
    }
    not_null(names, "names") = lists.at(subject).data();
    not_null(count, "count") = lists.at(subject).size();
  });
}

qc_status qc_describe(const qc_registry* registry, qc_subject subject, const char* name, const char** json) {
  return guard(
      [&] { not_null(json, "json") = describe(not_null(registry, "registry"), subject, name).c_str(); });
}

qc_status qc_load(const qc_registry* registry, const char* plugin) {
  return guard([&] {
    const qc_registry& opened = not_null(registry, "registry");
    opened.loader.load(opened.index.plugin(text_argument(plugin, "plugin")));
  });
}

qc_status qc_interface(const qc_registry* registry, const char* name, const void** table) {
  return guard([&] {
    not_null(table, "table") = nullptr;
    const qc_registry& opened = not_null(registry, "registry");
    *table = opened.loader.load(opened.index.provider_of(text_argument(name, "name"))).interfaces.at(name);
  });
}

qc_status qc_weights_size(const qc_registry* registry, int32_t prepared, qc_weights* weights) {
  return guard([&] {
    const auto format = format_of(registry, weights);
    const qc_format* code = prepared != 0 ? &registry->loader.format(format) : nullptr;
    weights->bytes = weights_bytes(*format.thing, code, *weights);
    weights->layout = code != nullptr ? code->prepared_layout : QC_CANONICAL;
  });
}

qc_status qc_plane_shape(const qc_registry* registry, const qc_weights* weights, const char* plane,
                         qc_tensor* tensor) {
  return guard([&] {
    const auto format = format_of(registry, weights);
    describe_plane(*format.thing, *weights, text_argument(plane, "plane"),
                   sized(tensor, QC_TENSOR_SIZE, "tensor"));
  });
}

qc_status qc_plan_create(const qc_registry* registry, const qc_plan_request* request, qc_plan** plan) {
  return guard([&] {
    not_null(plan, "plan") = nullptr;
    *plan = create_plan(not_null(registry, "registry"), sized(request, QC_PLAN_REQUEST_SIZE, "the request"))
                .release();
  });
}

void qc_plan_destroy(qc_plan* plan) { delete plan; }

uint64_t qc_plan_workspace_bytes(const qc_plan* plan) {
  return plan != nullptr ? plan->chosen.workspace_bytes : 0;
}

qc_status qc_plan_shape(const qc_plan* plan, const char* name, qc_tensor* tensor) {
  return guard([&] {
    describe_tensor(not_null(plan, "plan"), text_argument(name, "name"),
                    sized(tensor, QC_TENSOR_SIZE, "tensor"));
  });
}

const char* qc_plan_describe(const qc_plan* plan) {
  const char* json = "{}";
  guard([&] { json = describe(not_null(plan, "plan")).c_str(); });
  return json;
}

qc_status qc_run(const qc_plan* plan, const qc_arg* args, uint64_t arg_count, const qc_launch* launch) {
  return guard([&] { run(not_null(plan, "plan"), args, arg_count, launch); });
}
