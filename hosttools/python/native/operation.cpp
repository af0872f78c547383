#include "python/native/operation.hpp"

#include <deque>
#include <memory_resource>

#include "checkpoint/source.hpp"
#include "python/native/workspaces.hpp"

namespace qc::python {
namespace {

// A growing sequence makes a plan for each length.
constexpr size_t kMostPlans = 1024;
constexpr size_t kMostParameters = 48;

const char* c_string(nb::handle text) {
  const char* characters = PyUnicode_AsUTF8(text.ptr());
  if (characters == nullptr) throw nb::python_error();
  return characters;
}

}  // namespace

// One call's arguments as the C API wants them, and a signature of all that a plan depends on.
class Operation::Arguments {
 public:
  Arguments(const Operation& operation, const nb::dict& named, const RunOptions& options)
      : operation_(operation), options_(options) {
    args.reserve(kMostParameters);
    signature.reserve(512);
    signature.append(options.kernel.c_str(), options.kernel.size() + 1);
    for (const auto [name, value] : named) {
      const size_t place = operation.find_parameter(name);
      if (!value.is_none()) add(place, value);
    }
    if (library_ == nullptr) library_ = weights_library_;
    if (library_ == nullptr) throw Error(QC_INVALID_ARGUMENT, operation.name_ + ": no argument is an array");
    sign(library_);
    is_permuted = perm_ && (weights_.size() > 1 || PyDict_GetItemString(named.ptr(), "perm") != perm_.ptr());
  }

  void add_output(size_t place, nb::object array) {
    const char* name = operation_.parameters_[place].name.c_str();
    args.push_back(qc_arg_tensor(name, &views_.emplace_back(array, name, true).tensor()));
    outputs[place] = std::move(array);
  }

  void mark_written() const {
    for (const auto& [type, array] : written_) type->mark_written(array);
  }

  [[nodiscard]] const ArrayType& library() const { return *library_; }

 private:
  // On the stack, because heap allocations would be much of a call's time.
  std::array<std::byte, 8192> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};

 public:
  std::pmr::vector<qc_arg> args{&memory_};
  std::string signature;
  std::array<nb::object, kMostParameters> outputs;  // by parameter; True for one that is asked for
  Device device = cpu;
  bool is_permuted = false;  // Weights have an act-order that the call does not apply.

 private:
  struct WeightsView {
    Weights weights;
    std::array<qc_arg, 4> planes;
  };

  void sign(const auto& value) { signature += checkpoint::as_text(std::as_bytes(std::span(&value, 1))); }
  void sign_text(const char* text) { signature.append(text, std::strlen(text) + 1); }

  void add(size_t place, nb::handle value) {
    const Parameter& parameter = operation_.parameters_[place];
    const char* name = parameter.name.c_str();
    if (parameter.is_output && value.ptr() == Py_False) return;
    sign(static_cast<uint8_t>(place));
    if (parameter.is_output) outputs[place] = nb::borrow(value);
    if (parameter.is_output && value.ptr() == Py_True) return sign(QC_ARG_NONE);
    const qc_arg& arg =
        args.emplace_back(parameter.is_weights ? qc_arg_weights(name, &weights_of(parameter, value))
                                               : number_text_or_tensor(parameter, value));
    sign(arg.kind);
    if (arg.kind == QC_ARG_STRING) sign_text(arg.value.string);
    if (arg.kind == QC_ARG_TENSOR) sign_tensor(*arg.value.tensor);
    if (arg.kind == QC_ARG_WEIGHTS) sign_weights(*arg.value.weights);
    if ((arg.kind == QC_ARG_INT || arg.kind == QC_ARG_FLOAT) && !parameter.at_run) sign(arg.value);
  }

  qc_arg number_text_or_tensor(const Parameter& parameter, nb::handle value) {
    const char* name = parameter.name.c_str();
    if (PyUnicode_Check(value.ptr())) return qc_arg_string(name, c_string(value));
    if (PyFloat_Check(value.ptr())) return qc_arg_float(name, PyFloat_AsDouble(value.ptr()));
    if (!PyLong_Check(value.ptr()) && (ArrayType::of(value) != nullptr || PyNumber_Check(value.ptr()) == 0)) {
      ArrayView& view = views_.emplace_back(value, name, parameter.written);
      if (options_.flat_rows) view.flatten_rows(name);
      if (parameter.written && !options_.vouched) written_.emplace_back(&view.type(), value);
      if (library_ == nullptr) library_ = &view.type(), device = view.tensor().device;
      return qc_arg_tensor(name, &view.tensor());
    }
    const qc_arg number = PyIndex_Check(value.ptr()) != 0 ? qc_arg_int(name, PyLong_AsLongLong(value.ptr()))
                                                          : qc_arg_float(name, PyFloat_AsDouble(value.ptr()));
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return number;
  }

  // Whatever has the attributes of quixicore.Weights will do, as PyTorch's modules have.
  const Weights& weights_of(const Parameter& parameter, nb::handle value) {
    static const nb::handle header_name = PyUnicode_InternFromString("_header");
    static const nb::handle data_name = PyUnicode_InternFromString("_bytes");
    static const nb::handle planes_name = PyUnicode_InternFromString("planes");
    const nb::handle header = held_.emplace_back(nb::getattr(value, header_name, nb::none()));
    if (!nb::isinstance<nb::tuple>(header))
      throw nb::type_error(
          (parameter.name + " must be quixicore.Weights, not " + nb::inst_name(value).c_str()).c_str());
    auto& [weights, planes] = weights_.emplace_back();
    weights.format = c_string(header[0]);
    weights.layout = nb::cast<uint32_t>(header[1]);
    weights.experts = nb::cast<int64_t>(header[2]);
    weights.rows = nb::cast<int64_t>(header[3]);
    weights.cols = nb::cast<int64_t>(header[4]);
    const ArrayView& data = views_.emplace_back(held_.emplace_back(nb::getattr(value, data_name)),
                                                parameter.name.c_str(), parameter.written);
    if (data.tensor().dtype != QC_U8 || !data.is_dense())
      throw Error(QC_INVALID_ARGUMENT, "the data of " + parameter.name + " must be contiguous bytes");
    weights.data = data.tensor().data;
    weights.bytes = data.tensor().elements();
    weights.device = data.tensor().device;
    weights.planes = planes.data();
    for (const auto [name, plane] : nb::cast<nb::dict>(held_.emplace_back(nb::getattr(value, planes_name)))) {
      const ArrayView& view =
          views_.emplace_back(held_.emplace_back(nb::borrow(plane)), c_string(name), parameter.written);
      planes.at(weights.plane_count++) = qc_arg_tensor(c_string(name), &view.tensor());
    }
    static const nb::handle perm_name = PyUnicode_InternFromString("perm");
    if (nb::object perm = nb::getattr(value, perm_name, nb::none()); !perm.is_none()) perm_ = std::move(perm);
    weights_library_ = &data.type();
    if (library_ == nullptr) device = weights.device;
    return weights;
  }

  void sign_tensor(const qc_tensor& tensor) {
    sign(std::array{tensor.dtype, tensor.rank, tensor.device.type, tensor.device.ordinal});
    signature.append(reinterpret_cast<const char*>(tensor.shape), tensor.rank * sizeof(int64_t));
  }

  void sign_weights(const qc_weights& weights) {
    sign_text(weights.format);
    sign(std::array<int64_t, 4>{weights.layout, weights.experts, weights.rows, weights.cols});
    sign(weights.device);
  }

  const Operation& operation_;
  const RunOptions& options_;
  // The first tensor's library allocates the outputs and names the stream.
  const ArrayType* library_ = nullptr;
  const ArrayType* weights_library_ = nullptr;
  std::pmr::deque<ArrayView> views_{&memory_};
  std::pmr::deque<WeightsView> weights_{&memory_};
  std::pmr::vector<nb::object> held_{&memory_};
  std::pmr::vector<std::pair<const ArrayType*, nb::handle>> written_{&memory_};
  nb::object perm_;
};

Operation::Operation(Registry registry, std::string name, std::vector<Parameter> parameters)
    : registry_(std::move(registry)), name_(std::move(name)), parameters_(std::move(parameters)) {
  if (parameters_.size() > kMostParameters)
    throw Error(QC_NOT_IMPLEMENTED, name_ + " has too many parameters");
  for (size_t place = 0; place < parameters_.size(); ++place)
    places_[nb::steal(PyUnicode_InternFromString(parameters_[place].name.c_str()))] = place;
}

size_t Operation::find_parameter(nb::handle name) const {
  if (PyObject* place = PyDict_GetItem(places_.ptr(), name.ptr())) return PyLong_AsSize_t(place);
  // The core refuses it, and suggests near names.
  static_cast<void>(registry_.plan(name_.c_str(), cpu, {{c_string(name), 0}}));
  throw nb::type_error("unknown argument");
}

Operation::Prepared Operation::prepare(const Arguments& arguments, const RunOptions& options) const {
  const PlanOptions choice{options.kernel.empty() ? nullptr : options.kernel.c_str()};
  std::vector<Arg> args(arguments.args.begin(), arguments.args.end());
  Prepared prepared{registry_.plan(name_.c_str(), arguments.device, args, choice), {}};
  std::deque<Tensor> shapes;
  bool has_extras = false;
  for (size_t place = 0; place < parameters_.size(); ++place) {
    const Parameter& parameter = parameters_[place];
    const nb::object& given = arguments.outputs[place];
    if (!parameter.is_output || (given.is_valid() ? given.ptr() != Py_True : parameter.optional)) continue;
    const Tensor& like = shapes.emplace_back(prepared.plan.shape(parameter.name.c_str()));
    prepared.allocators.emplace_back(place, arguments.library().allocator(like));
    args.emplace_back(parameter.name.c_str(), like);
    has_extras = has_extras || parameter.optional;
  }
  // An optional output may call for another kernel.
  if (has_extras) prepared.plan = registry_.plan(name_.c_str(), arguments.device, args, choice);
  return prepared;
}

void Operation::run(const Plan& plan, const Arguments& arguments, const RunOptions& options) const {
  const bool on_gpu = arguments.device.type == QC_CUDA;
  void* stream = on_gpu ? arguments.library().current_stream(arguments.device.ordinal) : nullptr;
  const Workspace workspace = find_workspace(arguments.library(), arguments.device, stream,
                                             plan.workspace_bytes(), options.transient_workspace);
  Launch launch(stream, workspace.data, workspace.bytes,
                options.constant_weights ? uint32_t{QC_RUN_CONSTANT_WEIGHTS} : 0);
  if (!options.status.is_none()) {
    const Tensor word = ArrayView(options.status, "status", true).tensor();
    if (qc_dtype_bytes(word.dtype) != sizeof(uint32_t) || word.elements() != 1 ||
        word.device.type != arguments.device.type || word.device.ordinal != arguments.device.ordinal)
      throw Error(QC_INVALID_ARGUMENT, name_ + ": status must be one 32-bit integer, on the same device");
    launch.status = static_cast<uint32_t*>(word.data);
  }
  Weights next;
  if (!options.next_weights.is_none()) {
    const Tensor bytes = ArrayView(options.next_weights, "next_weights", false).tensor();
    next.device = bytes.device;
    next.data = bytes.data;
    next.bytes = bytes.elements();
    next.experts = 1;
    launch.next_weights = &next;
  }
  const auto start = [&] {
    check(qc_run(plan.get(), arguments.args.data(), arguments.args.size(), &launch));
  };
  if (on_gpu) return start();
  const nb::gil_scoped_release others_may_run;
  start();
}

std::string Operation::explain(const nb::dict& named, const RunOptions& options) const {
  return prepare(Arguments(*this, named, options), options).plan.describe();
}

nb::object Operation::call(const nb::dict& named, const RunOptions& options) {
  Arguments arguments(*this, named, options);
  if (!options.vouched) arguments.library().refuse_if_traced(name_, named);
  if (arguments.is_permuted)
    return nb::module_::import_("quixicore._act_order")
        .attr("call")(nb::find(this), name_.c_str(), named, nb::find(options));
  auto found = plans_.find(arguments.signature);
  if (found == plans_.end()) {
    auto fresh = std::make_shared<const Prepared>(prepare(arguments, options));
    if (plans_.size() == kMostPlans) plans_.clear();
    found = plans_.emplace(arguments.signature, std::move(fresh)).first;
  }
  const std::shared_ptr<const Prepared> prepared = found->second;  // Another thread may clear the plans.
  for (const auto& [place, allocate] : prepared->allocators) arguments.add_output(place, allocate());
  run(prepared->plan, arguments, options);
  arguments.mark_written();

  const auto outputs = std::span(arguments.outputs).first(parameters_.size());
  const auto count = std::ranges::count_if(outputs, &nb::object::is_valid);
  if (count <= 1) return count == 0 ? nb::none() : *std::ranges::find_if(outputs, &nb::object::is_valid);
  nb::list several;
  for (const nb::object& output : outputs) {
    if (output.is_valid()) several.append(output);
  }
  return nb::tuple(several);
}

}  // namespace qc::python
