#include "python/native/checkpoints.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include <memory>

#include "model/architecture.hpp"
#include "model/importance.hpp"
#include "model/metadata.hpp"
#include "model/recipe.hpp"
#include "python/native/arrays.hpp"

namespace qc::python {
namespace {

// A file's text need not be UTF-8.
nb::object lenient_text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

nb::object metadata_value(const checkpoint::Value& value) {
  return std::visit(
      [](const auto& held) -> nb::object {
        using Held = std::decay_t<decltype(held)>;
        if constexpr (std::is_same_v<Held, checkpoint::Array>) {
          nb::list items;
          held.for_each([&](const checkpoint::Value& item) { items.append(metadata_value(item)); });
          return items;
        } else if constexpr (std::is_same_v<Held, std::string_view>) {
          return lenient_text(held);
        } else {
          return nb::cast(held);
        }
      },
      value);
}

// (bytes, dtype, shape), where the bytes are a NumPy array that keeps the buffer.
nb::tuple raw_array(const Buffer& buffer, qc_dtype dtype, const model::Shape& shape) {
  const nb::capsule owner(new Buffer(buffer), [](void* kept) noexcept { delete static_cast<Buffer*>(kept); });
  return nb::make_tuple(nb::ndarray<nb::numpy, uint8_t>(buffer.data(), {buffer.bytes()}, owner),
                        qc_dtype_name(dtype), shape);
}

// Faulting in small pages takes longer than the copy that fills them.
void prefer_huge_pages(const Buffer& buffer) {
  constexpr size_t kHugePage = size_t{2} << 20;
  void* start = buffer.data();
  size_t bytes = buffer.bytes();
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr)
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

nb::tuple raw_copy(const Registry& registry, const model::Model& source, const model::Entry& entry) {
  if (entry.dtype() == 0)
    throw Error(QC_UNSUPPORTED_DTYPE, "no dtype or plugin stands for the type " + entry.origin);
  const Buffer buffer = registry.allocate(cpu, entry.stored->data.size());
  prefer_huge_pages(buffer);
  source.read_into(entry, static_cast<uint8_t*>(buffer.data()));
  return raw_array(buffer, entry.dtype(), entry.shape);
}

// (data, planes, perm)
nb::tuple read_entry(const Registry& registry, const model::Model& source, const model::Entry& entry) {
  nb::dict planes;
  if (!entry.packed()) return nb::make_tuple(raw_copy(registry, source, entry), planes, nb::list());
  const model::Packed packed = model::read_packed(registry, entry);
  for (size_t i = 0; i < entry.planes.size(); ++i) {
    const model::PlaneShape& plane = entry.planes[i];
    planes[plane.name.c_str()] =
        raw_array(packed.weights.planes()[i].tensor.buffer(), plane.dtype, plane.shape);
  }
  const Buffer& bytes = packed.weights.buffer();
  source.release_pages(entry, bytes.bytes());
  return nb::make_tuple(raw_array(bytes, QC_U8, {static_cast<int64_t>(bytes.bytes())}), planes, packed.perm);
}

std::string architecture_json(const model::Model& source) {
  const model::Architecture architecture(source);
  const model::Rope& rope = architecture.rope();
  std::vector<std::string> spare;
  for (const model::Entry& entry : source.entries()) {
    if (architecture.is_spare(entry.name)) spare.push_back(entry.name);
  }
  return model::printed({{"name", architecture.name()},
                         {"description", architecture.description()},
                         {"settings", architecture.settings()},
                         {"rope",
                          {{"scaling", rope.scaling},
                           {"factor", rope.factor},
                           {"amplitude", rope.amplitude},
                           {"divisors", rope.divisors}}},
                         {"spare", spare}});
}

void bind_model(nb::module_& module) {
  using model::Model;
  nb::class_<Model>(module, "Model")
      .def("__init__",
           [](Model* self, const Registry& registry, const std::vector<nb::bytes>& paths) {
             new (self) Model(registry, paths_of(paths));
           })
      .def_prop_ro("config", [](const Model& self) { return model::printed(self.config().model); })
      .def_prop_ro("generation_config",
                   [](const Model& self) { return model::printed(self.config().generation); })
      .def("architecture", architecture_json)
      .def("metadata",
           [](const Model& self) {
             nb::dict values;
             for (const checkpoint::Metadata& entry : self.checkpoint().metadata())
               values[lenient_text(entry.key)] = metadata_value(entry.value);
             return values;
           })
      .def("entries",
           [](const Model& self) {
             nb::list entries;
             for (const model::Entry& entry : self.entries())
               entries.append(nb::make_tuple(lenient_text(entry.name), entry.shape, entry.origin,
                                             entry.format, entry.transposed));
             return entries;
           })
      .def("read", [](const Model& self, const Registry& registry, size_t index) {
        const model::Entry& entry = self.entries().at(index);
        return self.blaming(entry, [&] { return read_entry(registry, self, entry); });
      });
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
