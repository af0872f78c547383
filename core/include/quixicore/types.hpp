// The C structs with constructors. Shared by hosts and plugins, so nothing here calls the core.
#pragma once

#include <quixicore/quixicore.h>

#include <algorithm>
#include <concepts>
#include <initializer_list>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace qc {

class Error : public std::runtime_error {
 public:
  Error(qc_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] qc_status status() const { return status_; }

 private:
  qc_status status_;
};

using Device = qc_device;
inline constexpr Device cpu{QC_CPU, 0};
constexpr Device cuda(int32_t ordinal = 0) { return {QC_CUDA, ordinal}; }

struct Tensor : qc_tensor {
  Tensor() : qc_tensor{} { struct_size = QC_TENSOR_SIZE; }

  Tensor(const void* memory, qc_dtype type, std::initializer_list<int64_t> extents, Device where = cpu)
      : Tensor(memory, type, std::span(extents.begin(), extents.size()), where) {}

  Tensor(const void* memory, qc_dtype type, std::span<const int64_t> extents, Device where = cpu) : Tensor() {
    if (extents.size() > QC_MAX_RANK) {
      throw Error(QC_INVALID_SHAPE, "a tensor has at most 8 axes, not " + std::to_string(extents.size()));
    }
    data = const_cast<void*>(memory);  // The declaration, not the view, says what an operation writes.
    dtype = type;
    device = where;
    rank = static_cast<int32_t>(extents.size());
    std::copy(extents.begin(), extents.end(), shape);
  }

  [[nodiscard]] int64_t elements() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }
};

// Borrows its format's name, its data and its planes.
struct Weights : qc_weights {
  Weights() : qc_weights{} {
    struct_size = QC_WEIGHTS_SIZE;
    experts = 1;
  }
};

// Borrows its name and its value.
struct Arg : qc_arg {
  Arg(const qc_arg& arg) : qc_arg(arg) {}
  Arg(const char* key, std::integral auto number) : qc_arg(qc_arg_int(key, static_cast<int64_t>(number))) {}
  Arg(const char* key, double number) : qc_arg(qc_arg_float(key, number)) {}
  Arg(const char* key, const char* text) : qc_arg(qc_arg_string(key, text)) {}
  Arg(const char* key, const std::string& text) : qc_arg(qc_arg_string(key, text.c_str())) {}
  Arg(const char* key, const qc_tensor& tensor) : qc_arg(qc_arg_tensor(key, &tensor)) {}
  // Left out when null.
  Arg(const char* key, const qc_tensor* tensor) : qc_arg(qc_arg_tensor(key, tensor)) {
    if (tensor == nullptr) kind = QC_ARG_NONE;
  }
  Arg(const char* key, const qc_weights& weights) : qc_arg(qc_arg_weights(key, &weights)) {}
};
static_assert(sizeof(Arg) == sizeof(qc_arg));

// A parameter type: a view of {{"x", x}, {"y", y}} or of a vector.
class Args {
 public:
  Args(std::initializer_list<Arg> args) : args_(args.begin(), args.size()) {}
  Args(const std::vector<Arg>& args) : args_(args) {}

  [[nodiscard]] const qc_arg* data() const { return args_.data(); }
  [[nodiscard]] uint64_t size() const { return args_.size(); }

  // Where the first tensor or weights are.
  [[nodiscard]] Device device() const {
    for (const Arg& arg : args_) {
      if (arg.kind == QC_ARG_TENSOR) return arg.value.tensor->device;
      if (arg.kind == QC_ARG_WEIGHTS) return arg.value.weights->device;
    }
    return cpu;
  }

 private:
  std::span<const Arg> args_;
};

struct Launch : qc_launch {
  Launch() : qc_launch{} { struct_size = QC_LAUNCH_SIZE; }
  Launch(void* on_stream, void* scratch, uint64_t scratch_bytes, uint32_t run_flags = 0)
      : qc_launch{QC_LAUNCH_SIZE, run_flags, on_stream, scratch, scratch_bytes, nullptr, nullptr} {}
};

// See qc_plan_request.
struct PlanOptions {
  const char* kernel = nullptr;
  int32_t assume_arch = 0;
};

}  // namespace qc
