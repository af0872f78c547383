// Calls an operation with Python's keyword arguments, keeping a plan for each kind of call.
#pragma once

#include <unordered_map>

#include "python/native/arrays.hpp"

namespace qc::python {

// What calling needs to know about one of the operation's names.
struct Parameter {
  std::string name;
  bool is_weights = false;
  bool is_output = false;  // a tensor that is only written
  bool written = false;
  bool optional = false;
  bool at_run = false;
};

struct RunOptions {
  nb::object status = nb::none();
  bool constant_weights = false;
  std::string kernel;
  bool transient_workspace = false;
  bool vouched = false;    // The caller has seen to tracers and autograd's version counters.
  bool flat_rows = false;  // A contiguous tensor's leading axes count as one, which saves making views.
  nb::object next_weights = nb::none();  // their bytes
};

class Operation {
 public:
  Operation(Registry registry, std::string name, std::vector<Parameter> parameters);

  // Allocates the outputs that are required and absent, or given as True. Returns the output tensors: None,
  // the only one, or a tuple.
  nb::object call(const nb::dict& named, const RunOptions& options);
  // What qc_plan_describe says of that call's plan.
  [[nodiscard]] std::string explain(const nb::dict& named, const RunOptions& options) const;

 private:
  class Arguments;
  struct Prepared {
    Plan plan;
    std::vector<std::pair<size_t, nb::object>> allocators;  // by parameter
  };

  [[nodiscard]] size_t find_parameter(nb::handle name) const;
  [[nodiscard]] Prepared prepare(const Arguments& arguments, const RunOptions& options) const;
  void run(const Plan& plan, const Arguments& arguments, const RunOptions& options) const;

  Registry registry_;
  std::string name_;
  std::vector<Parameter> parameters_;
  nb::dict places_;
  std::unordered_map<std::string, std::shared_ptr<const Prepared>> plans_;
};

}  // namespace qc::python
