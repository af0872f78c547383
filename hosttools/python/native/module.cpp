// quixicore._native, which is private to the package. _native.pyi gives its types.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "checkpoint/source.hpp"
#include "python/native/benchmarks.hpp"
#include "python/native/checkpoints.hpp"
#include "python/native/operation.hpp"
#include "python/native/workspaces.hpp"

namespace qc::python {
namespace {

using namespace nb::literals;

void translate_error(const std::exception_ptr& thrown, void* /*unused*/) {
  const auto raise = [](const std::exception& error) {
    const nb::object message =
        nb::steal(PyUnicode_DecodeUTF8(error.what(), std::ssize(std::string_view(error.what())), "replace"));
    PyErr_SetObject(nb::module_::import_("quixicore._errors").attr("Error").ptr(), message.ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise(error);
  } catch (const checkpoint::Error& error) {
    raise(error);
  }
}

void bind_registry(nb::module_& module) {
  nb::class_<Registry>(module, "Registry")
      .def("__init__", [](Registry* self,
                          const std::vector<nb::bytes>& folders) { new (self) Registry(paths_of(folders)); })
      .def("list", &Registry::list)
      .def("describe", [](const Registry& self, qc_subject subject,
                          const std::string& name) { return self.describe(subject, name.c_str()); })
      .def("storage",
           [](const Registry& self, const std::string& format, int64_t experts, int64_t rows, int64_t cols,
              bool prepared) {
             const Weights weights = self.weights(format.c_str(), rows, cols, cpu,
                                                  prepared ? Layout::prepared : Layout::canonical, experts);
             return nb::make_tuple(weights.bytes, weights.layout);
           })
      .def("plane", [](const Registry& self, const std::string& format, int64_t rows, int64_t cols,
                       const std::string& name) {
        const Tensor like = self.plane_shape(self.weights(format.c_str(), rows, cols), name.c_str());
        return nb::make_tuple(shape_of(like), qc_dtype_name(like.dtype));
      });
}

void bind_operation(nb::module_& module) {
  nb::class_<Parameter>(module, "Parameter")
      .def(nb::init<std::string, bool, bool, bool, bool, bool>(), "name"_a, "is_weights"_a = false,
           "is_output"_a = false, "written"_a = false, "optional"_a = false, "at_run"_a = false);
  nb::class_<RunOptions>(module, "RunOptions")
      .def(nb::init<nb::object, bool, std::string, bool, bool, bool, nb::object>(), "status"_a = nb::none(),
           "constant_weights"_a = false, "kernel"_a = "", "transient_workspace"_a = false,
           "vouched"_a = false, "flat_rows"_a = false, "next_weights"_a = nb::none());
  nb::class_<Operation>(module, "Operation")
      .def(nb::init<Registry, std::string, std::vector<Parameter>>())
      .def("call", &Operation::call)
      .def("explain", &Operation::explain);
  module.def("release_workspaces", release_workspaces);
}

}  // namespace
}  // namespace qc::python

NB_MODULE(_native, module) {
  using namespace qc::python;
  nb::set_leak_warnings(false);  // Array types and their frameworks are kept for good.
  nb::register_exception_translator(translate_error);
  module.attr("version") = qc_version();
  module.def("locate", [](nb::handle array) {
    const qc::Tensor view = ArrayView(array, "the array", false).tensor();
    return nb::make_tuple(qc_dtype_name(view.dtype),
                          view.device.type == QC_CUDA ? nb::cast(view.device.ordinal) : nb::none());
  });
  bind_registry(module);
  bind_operation(module);
  bind_checkpoints(module);
  bind_benchmarks(module);
}
