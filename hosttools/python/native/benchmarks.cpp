#include "python/native/benchmarks.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "common/records.hpp"

namespace qc::python {

void bind_benchmarks(nanobind::module_& module) {
  using host::Measurement;
  module.attr("cold_bytes") = host::cold_bytes;
  nanobind::class_<host::Timing>(module, "Timing").def_ro("median_ms", &host::Timing::median_ms);
  module.def("time_replays", [](const Registry& registry, int64_t copies, const host::Capture& capture) {
    return host::time_replays(host::Stream::default_of(registry, registry.default_device()), copies, capture);
  });
  module.def("run_json", [](const Registry& registry, const std::string& git, const std::string& peer) {
    host::Run run(registry, registry.default_device(), std::time(nullptr));
    run.git = git;
    if (!peer.empty()) run.more["peer"] = peer;
    return host::run_json(run);
  });
  nanobind::class_<Measurement>(module, "Measurement")
      .def("__init__",
           [](Measurement* self, const std::string& kernel, const std::string& dtype) {
             new (self) Measurement{};
             self->kernel = kernel;
             self->dtype = dtype;
           })
      .def_rw("format", &Measurement::format)
      .def_rw("peer", &Measurement::peer)
      .def_rw("notes", &Measurement::notes)
      .def_rw("timing", &Measurement::timing)
      .def_rw("bytes", &Measurement::bytes)
      .def_rw("flops", &Measurement::flops)
      .def_rw("baselines", &Measurement::baselines)
      .def("set_error",
           [](Measurement& self, double relative, double absolute) {
             self.error = {relative, 0, absolute};
           })
      .def("stop",
           [](Measurement& self, bool is_failure, const std::string& reason) {
             self.status = is_failure ? host::Status::fail : host::Status::skip;
             self.notes = reason;
           })
      .def("json", host::result_json);
}

}  // namespace qc::python
