// The functions of checkpoint.h.
#include "checkpoint/limits.hpp"
#include "checkpoint_api/parameter.hpp"
#include "core/src/errors.hpp"
#include "core/src/sharing.hpp"
#include "model/architecture.hpp"
#include "model/metadata.hpp"

namespace qc::checkpoint_api {
namespace {

// A file that is refused is a bad argument.
template <class Body>
qc_status guard(Body body) noexcept {
  return core::guard([&] {
    try {
      body();
    } catch (const checkpoint::Error& error) {
      throw Error(QC_INVALID_ARGUMENT, error.what());
    }
  });
}

qc_entry public_entry(const model::Model& source, const model::Entry& entry) {
  // As a C string it would be another tensor's name.
  if (entry.name.find('\0') != std::string::npos)
    throw checkpoint::Error(source.path(), "tensor " + quote(entry.name) + " has a NUL in its name");
  const auto [rows, cols, experts] = entry.weight_shape();
  qc_entry result{.struct_size = QC_ENTRY_SIZE,
                  .flags = 0,
                  .name = entry.name.c_str(),
                  .origin = entry.origin.c_str(),
                  .format = entry.packed() ? entry.format.c_str() : nullptr,
                  .dtype = entry.dtype(),
                  .rank = static_cast<int32_t>(entry.shape.size()),
                  .shape = {},
                  .experts = experts,
                  .rows = rows,
                  .cols = cols,
                  .plane_count = entry.planes.size()};
  if (entry.transposed) result.flags |= QC_ENTRY_TRANSPOSED;
  if (entry.permuted) result.flags |= QC_ENTRY_PERMUTED;
  static_assert(checkpoint::limits::kSafetensorsRank <= QC_MAX_RANK);
  std::ranges::copy(entry.shape, result.shape);
  return result;
}

model::Json settings_of(const model::Model& source, qc_settings which) {
  if (which == QC_MODEL_CONFIG) return source.config().model;
  if (which == QC_GENERATION_CONFIG) return source.config().generation;
  if (which == QC_ARCHITECTURE) return model::describe_architecture(source);
  core::fail(QC_INVALID_ARGUMENT, "the settings asked for are ", which,
             ", but must be QC_MODEL_CONFIG, QC_GENERATION_CONFIG or QC_ARCHITECTURE");
}

}  // namespace
}  // namespace qc::checkpoint_api

using namespace qc::checkpoint_api;
using qc::core::not_null;

qc_checkpoint::qc_checkpoint(const qc_registry& opened, const std::vector<std::string>& paths)
    : registry(qc::Registry::sharing(qc::core::share(opened))), model(registry, paths), files(model.files()) {
  for (const std::string& file : files) file_pointers.push_back(file.c_str());
  for (const qc::model::Entry& entry : model.entries()) entries.push_back(public_entry(model, entry));
  for (const qc_entry& entry : entries) entry_pointers.push_back(&entry);
}

qc_status qc_checkpoint_open(const qc_registry* registry, const char* const* paths, uint64_t path_count,
                             qc_checkpoint** checkpoint) {
  return guard([&] {
    not_null(checkpoint, "checkpoint") = nullptr;
    if (path_count == 0)
      qc::core::fail(QC_INVALID_ARGUMENT, "path_count is 0, but a checkpoint needs a path");
    std::vector<std::string> given;
    for (const char* path : std::span(&not_null(paths, "paths"), path_count))
      given.push_back(qc::core::text_argument(path, "a path"));
    const auto opened = std::make_shared<qc_checkpoint>(not_null(registry, "registry"), given);
    opened->host_reference = opened;
    *checkpoint = opened.get();
  });
}

void qc_checkpoint_close(qc_checkpoint* checkpoint) {
  if (checkpoint != nullptr) std::shared_ptr<qc_checkpoint>().swap(checkpoint->host_reference);
}

qc_status qc_checkpoint_files(const qc_checkpoint* checkpoint, const char* const** paths, uint64_t* count) {
  return guard([&] {
    not_null(paths, "paths") = not_null(checkpoint, "checkpoint").file_pointers.data();
    not_null(count, "count") = checkpoint->file_pointers.size();
  });
}

qc_status qc_checkpoint_entries(const qc_checkpoint* checkpoint, const qc_entry* const** entries,
                                uint64_t* count) {
  return guard([&] {
    not_null(entries, "entries") = not_null(checkpoint, "checkpoint").entry_pointers.data();
    not_null(count, "count") = checkpoint->entry_pointers.size();
  });
}

const qc_entry* qc_checkpoint_find(const qc_checkpoint* checkpoint, const char* name) {
  const auto* found = checkpoint != nullptr && name != nullptr ? checkpoint->model.find(name) : nullptr;
  return found == nullptr ? nullptr : checkpoint->entry_pointers[found - checkpoint->model.entries().data()];
}

qc_status qc_checkpoint_metadata(const qc_checkpoint* checkpoint, const char* key, const qc_value** value) {
  return guard([&] {
    not_null(value, "value") = nullptr;
    const std::scoped_lock lock(not_null(checkpoint, "checkpoint").mutex);
    *value = checkpoint->values.find(checkpoint->model.checkpoint(), key);
  });
}

qc_status qc_checkpoint_settings(const qc_checkpoint* checkpoint, qc_settings which, const char** json) {
  return guard([&] {
    not_null(json, "json") = nullptr;
    const std::scoped_lock lock(not_null(checkpoint, "checkpoint").mutex);
    if (!checkpoint->settings.contains(which))
      checkpoint->settings.emplace(which, qc::model::printed(settings_of(checkpoint->model, which)));
    *json = checkpoint->settings.at(which).c_str();
  });
}

qc_status qc_parameter_create(const qc_checkpoint* checkpoint, const qc_parameter_request* request,
                              qc_parameter** parameter) {
  return guard([&] {
    not_null(parameter, "parameter") = nullptr;
    *parameter = create_parameter(not_null(checkpoint, "checkpoint"),
                                  qc::core::sized(request, QC_PARAMETER_REQUEST_SIZE, "the request"))
                     .release();
  });
}

void qc_parameter_destroy(qc_parameter* parameter) { delete parameter; }

uint64_t qc_parameter_bytes(const qc_parameter* parameter) {
  return parameter != nullptr ? parameter->bytes : 0;
}

uint64_t qc_parameter_workspace_bytes(const qc_parameter* parameter) {
  return parameter != nullptr ? parameter->workspace_bytes : 0;
}

const qc_weights* qc_parameter_weights(const qc_parameter* parameter) {
  return parameter != nullptr && parameter->first().packed() ? &parameter->weights : nullptr;
}

const qc_tensor* qc_parameter_tensor(const qc_parameter* parameter) {
  return parameter != nullptr && !parameter->first().packed() ? &parameter->dense : nullptr;
}

const qc_tensor* qc_parameter_perm(const qc_parameter* parameter) {
  return parameter != nullptr && parameter->first().permuted ? &parameter->perm : nullptr;
}

qc_status qc_parameter_load(qc_parameter* parameter, void* memory, uint64_t bytes, const qc_launch* launch) {
  return guard([&] {
    load_parameter(not_null(parameter, "parameter"), memory, bytes, qc::core::whole_launch(launch));
  });
}
