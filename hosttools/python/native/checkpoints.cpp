#include "python/native/checkpoints.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "model/importance.hpp"
#include "model/model.hpp"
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

nb::tuple raw_copy(const Registry& registry, const checkpoint::Tensor& tensor) {
  const qc_dtype dtype = model::dtype_of(*tensor.type);
  if (dtype == 0)
    throw Error(QC_UNSUPPORTED_DTYPE,
                "no dtype or plugin stands for the type " + std::string(tensor.type->name));
  const Buffer buffer = registry.allocate(cpu, tensor.data.size());
  model::copy_stored(tensor, buffer.data(), buffer.bytes());
  return raw_array(buffer, dtype, tensor.shape);
}

// (data, planes, perm)
nb::tuple read_entry(const Registry& registry, const model::Entry& entry) {
  nb::dict planes;
  if (!entry.packed()) return nb::make_tuple(raw_copy(registry, *entry.stored), planes, nb::list());
  const model::Packed packed = entry.read();
  for (size_t i = 0; i < entry.planes.size(); ++i) {
    const model::PlaneShape& plane = entry.planes[i];
    planes[plane.name.c_str()] =
        raw_array(packed.weights.planes()[i].tensor.buffer(), plane.dtype, plane.shape);
  }
  const Buffer& bytes = packed.weights.buffer();
  return nb::make_tuple(raw_array(bytes, QC_U8, {static_cast<int64_t>(bytes.bytes())}), planes, packed.perm);
}

void bind_model(nb::module_& module) {
  using model::Model;
  nb::class_<Model>(module, "Model")
      .def(nb::init<const Registry&, const std::string&>())
      .def_prop_ro("config", &Model::config)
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
        nb::tuple arrays = self.blaming(entry, [&] { return read_entry(registry, entry); });
        self.release_pages();
        return arrays;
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
      .def("choose", [](const Recipe& self, const std::string& name, const model::Shape& shape, bool tied) {
        using enum model::Role;
        const size_t rank = shape.size();
        return self
            .choose(name, {shape.at(rank - 2), shape.at(rank - 1)},
                    rank == 3 ? stack
                    : tied    ? tied_table
                              : matrix)
            .target;
      });
  module.def("guess_importance", [](const std::vector<float>& column_peaks, double rms) {
    return model::guess_importance(column_peaks, rms);
  });
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  bind_model(module);
  bind_recipe(module);
}

}  // namespace qc::python
