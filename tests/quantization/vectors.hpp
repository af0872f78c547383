// Tensors made from vectors and read back into them.
#pragma once

#include "devices.hpp"

namespace qc::test {

template <class T>
host::OwnedTensor upload(const std::vector<T>& values, Tensor like, Device device) {
  like.device = device;
  host::OwnedTensor tensor(registry(), like);
  REQUIRE(tensor.buffer().bytes() == values.size() * sizeof(T));
  tensor.buffer().write(values.data(), tensor.buffer().bytes());
  return tensor;
}

template <class T>
host::OwnedTensor upload(const std::vector<T>& values, qc_dtype dtype, Device device) {
  return upload(values, Tensor(nullptr, dtype, {std::ssize(values)}), device);
}

template <class T>
std::vector<T> download(const host::OwnedTensor& tensor) {
  std::vector<T> values(tensor.buffer().bytes() / sizeof(T));
  tensor.buffer().read(values.data(), tensor.buffer().bytes());
  return values;
}

template <class T>
std::span<const uint8_t> bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(T)};
}

// The message with which a call on the CPU is refused, or nothing.
inline std::string refusal(const char* operation, Args args) {
  try {
    registry().call(operation, args);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

// A fault in the data sets the status word, and on the CPU is an error too.
inline void check_fault(const Fault& fault, Device device, const char* message) {
  CHECK(fault.status_word == QC_FAULT_VALUE);
  if (device.type == QC_CPU) CHECK_CONTAINS(fault.error, message);
}

}  // namespace qc::test
