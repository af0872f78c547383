// Python arrays as tensors, without a copy.
#pragma once

#include <nanobind/nanobind.h>

#include <quixicore/quixicore.hpp>

#include "python/native/dlpack.hpp"

namespace qc::python {

namespace nb = nanobind;

// An array type, with the object from _frameworks.py that knows its library.
class ArrayType {
 public:
  // Null when the object is no array.
  static const ArrayType* of(nb::handle object);

  // Gives a function that makes an uninitialised array like this one, on the current stream.
  [[nodiscard]] nb::object allocator(const qc_tensor& like) const;
  [[nodiscard]] void* current_stream(int32_t gpu) const;
  [[nodiscard]] bool is_capturing(int32_t gpu) const;
  [[nodiscard]] const nb::object& framework() const { return framework_; }

  // A tracer would record the allocation of the outputs, and not the kernel that fills them.
  void refuse_if_traced(const std::string& operation, const nb::dict& named) const;
  // Tells autograd that values which it may have saved are gone.
  void mark_written(nb::handle array) const;

 private:
  friend class ArrayView;
  ArrayType(nb::handle type, nb::object framework);

  nb::object framework_;
  nb::object export_;
  nb::object is_watched_;  // These two are None for a library with no autograd.
  nb::object mark_written_;
  const dlpack::Exchange* exchange_ = nullptr;
};

// The array must outlive it. `name` is for errors.
class ArrayView {
 public:
  ArrayView(nb::handle array, const char* name, bool written);

  [[nodiscard]] const ArrayType& type() const { return *type_; }
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] bool is_dense() const;
  // Makes [..., K] a matrix.
  void flatten_rows(const char* name);

 private:
  const dlpack::Tensor& open_capsule(nb::handle array, const char* name, bool written);

  const ArrayType* type_;
  nb::object capsule_;
  Tensor tensor_;
};

nb::tuple shape_of(const qc_tensor& tensor);

}  // namespace qc::python
