#include "python/native/checkpoints.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>
#include <quixicore/checkpoint.hpp>

#include <memory>

#include "model/importance.hpp"
#include "model/recipe.hpp"
#include "python/native/arrays.hpp"

namespace qc::python {
namespace {

// A file's text need not be UTF-8.
nb::object lenient_text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

nb::object metadata_value(const qc_value& value) {
  switch (value.kind) {
    case QC_VALUE_BOOL:
      return nb::bool_(value.as.integer != 0);
    case QC_VALUE_INT:
      return nb::cast(value.as.integer);
    case QC_VALUE_UINT:
      return nb::cast(value.as.large);
    case QC_VALUE_FLOAT:
      return nb::cast(value.as.real);
    case QC_VALUE_TEXT:
      return lenient_text(text_of(value));
    default:
      break;
  }
  nb::list items;
  for (const qc_value& item : items_of(value)) items.append(metadata_value(item));
  return items;
}

// (bytes, dtype, shape), where the bytes are a NumPy array that keeps the buffer.
nb::tuple raw_array(const Buffer& buffer, const qc_tensor& view, uint64_t bytes) {
  const nb::capsule owner(new Buffer(buffer), [](void* kept) noexcept { delete static_cast<Buffer*>(kept); });
  return nb::make_tuple(nb::ndarray<nb::numpy, uint8_t>(buffer.data(), {bytes}, owner),
                        qc_dtype_name(view.dtype), std::vector(view.shape, view.shape + view.rank));
}

// In memory of its own, since a plane outlives canonical bytes that have been prepared.
nb::tuple raw_copy(const Registry& registry, const qc_tensor& plane) {
  const Tensor view(plane.data, plane.dtype, std::span(plane.shape, plane.rank));
  const Buffer buffer = registry.allocate(cpu, view.elements() * qc_dtype_bytes(view.dtype));
  buffer.write(view.data, buffer.bytes());
  return raw_array(buffer, view, buffer.bytes());
}

// Faulting in small pages takes longer than the copy that fills them.
void prefer_huge_pages(const Buffer& buffer) {
  constexpr size_t kHugePage = size_t{2} << 20;
  void* start = buffer.data();
  size_t bytes = buffer.bytes();
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr)
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

// (data, planes, perm)
nb::tuple read_entry(const Checkpoint& source, const Registry& registry, size_t index) {
  if (index >= source.entries().size()) throw nb::index_error();
  const qc::Parameter parameter = source.parameter(
      source.entries()[index]->name, cpu, {.flags = QC_PARAMETER_CANONICAL | QC_PARAMETER_TAKES_PERM});
  const Buffer buffer = registry.allocate(cpu, parameter.bytes());
  prefer_huge_pages(buffer);
  parameter.load(buffer.data(), buffer.bytes());
  nb::dict planes;
  const qc_weights* weights = parameter.weights();
  if (weights == nullptr)
    return nb::make_tuple(raw_array(buffer, *parameter.tensor(), buffer.bytes()), planes, nb::list());
  for (const qc_arg& plane : std::span(weights->planes, weights->plane_count))
    planes[plane.name] = raw_copy(registry, *plane.value.tensor);
  std::vector<int32_t> perm;
  if (parameter.perm() != nullptr) {
    const auto* columns = static_cast<const int32_t*>(parameter.perm()->data);
    perm.assign(columns, columns + weights->cols);
  }
  const Tensor bytes(nullptr, QC_U8, {static_cast<int64_t>(weights->bytes)});
  return nb::make_tuple(raw_array(buffer, bytes, weights->bytes), planes, perm);
}

nb::dict metadata_of(const Checkpoint& source) {
  nb::dict values;
  for (const qc_value& pair : items_of(*source.metadata()))
    values[metadata_value(pair.as.items[0])] = metadata_value(pair.as.items[1]);
  return values;
}

nb::list entries_of(const Checkpoint& source) {
  nb::list entries;
  for (const qc_entry* entry : source.entries()) {
    entries.append(nb::make_tuple(
        lenient_text(entry->name), std::vector(entry->shape, entry->shape + entry->rank), entry->origin,
        entry->format != nullptr ? entry->format : "", (entry->flags & QC_ENTRY_TRANSPOSED) != 0));
  }
  return entries;
}

void bind_model(nb::module_& module) {
  const auto settings = [](qc_settings which) {
    return [which](const Checkpoint& self) { return self.settings(which); };
  };
  nb::class_<Checkpoint>(module, "Model")
      .def("__init__",
           [](Checkpoint* self, const Registry& registry, const std::vector<nb::bytes>& paths) {
             new (self) Checkpoint(registry, paths_of(paths));
           })
      .def_prop_ro("config", settings(QC_MODEL_CONFIG))
      .def_prop_ro("generation_config", settings(QC_GENERATION_CONFIG))
      .def("architecture", settings(QC_ARCHITECTURE))
      .def("metadata", metadata_of)
      .def("entries", entries_of)
      .def("read", read_entry);
}

void bind_recipe(nb::module_& module) {
  using model::Recipe;
  nb::class_<Recipe>(module, "Recipe")
      .def("__init__",
           [](Recipe* self, const Registry& registry, const std::string& target,
              const std::vector<std::pair<std::string, std::string>>& pairs, const std::string& fallback) {
             std::vector<model::Rule> rules;
             for (const auto& [pattern, own] : pairs) rules.push_back({pattern, own});
             new (self) Recipe(registry, target, rules, fallback);
           })
      .def(
          "choose",
          [](const Recipe& self, const std::vector<std::string>& names, const model::Shape& shape, bool tied,
             const std::optional<std::pair<double, double>>& peak_and_rms) {
            using enum model::Role;
            model::Candidate candidate{names, model::Entry{.shape = shape}.weight_shape(),
                                       tied ? tied_table : matrix};
            if (model::is_named_as("kept", names.at(0))) candidate.role = kept;
            if (peak_and_rms) candidate.magnitudes = {peak_and_rms->first, peak_and_rms->second};
            return self.choose(candidate).target;
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<model::Importance>(module, "Importance")
      .def("__init__", [](model::Importance* self,
                          const nb::bytes& path) { new (self) model::Importance(paths_of({path})[0]); })
      .def("of", [](const model::Importance& self, const std::string& name, const model::Shape& shape) {
        return self.of({.name = name, .shape = shape});
      });
  module.def("matches", model::matches);
  module.def("model_data", [](const std::string& name) { return model::model_data(name).dump(); });
  module.def("guess_importance", [](const std::vector<float>& column_peaks, double rms) {
    return model::guess_importance(column_peaks, rms);
  });
}

}  // namespace

std::vector<std::string> paths_of(const std::vector<nb::bytes>& paths) {
  std::vector<std::string> texts;
  for (const nb::bytes& path : paths) texts.emplace_back(path.c_str(), path.size());
  return texts;
}

void bind_checkpoints(nb::module_& module) {
  bind_model(module);
  bind_recipe(module);
}

}  // namespace qc::python
