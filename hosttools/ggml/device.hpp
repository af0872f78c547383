// QUIXIn, which wraps one of stock's devices.
#pragma once

#include <ggml-backend-impl.h>

#include <atomic>
#include <mutex>
#include <set>
#include <shared_mutex>

#include "stream.hpp"

namespace qc::ggml {

struct WrappedDevice {
  WrappedDevice(ggml_backend_reg_t owner, size_t index, ggml_backend_dev_t stock, Device device);
  WrappedDevice(const WrappedDevice&) = delete;
  WrappedDevice& operator=(const WrappedDevice&) = delete;

  // Whether the tensor lies, or will lie, in one of this device's buffers.
  [[nodiscard]] bool holds(const ggml_tensor& tensor) const {
    return tensor.buffer != nullptr && tensor.buffer->buft == &buffer_type;
  }

  std::string name;
  ggml_backend_dev_t stock;
  Device device;
  qc_gpu_info gpu;  // zeros for the CPU
  ggml_backend_device handle;
  ggml_backend_buffer_type buffer_type;

  // These change only under an exclusive layout_mutex().
  std::set<const Stream*> streams;
  std::set<ggml_backend_buffer_t> buffers;
  uint64_t epoch = 0;  // counts the changes of layout

  std::atomic<uint64_t> reported = 0;  // See report_share().
};

// Shared while work is enqueued, and exclusive while any weights change their layout. So it also keeps a
// cuBLAS handle from being destroyed during another thread's capture, which CUDA does not allow.
std::shared_mutex& layout_mutex();

ggml_backend_buffer_type_i buffer_type_interface();
ggml_backend_t create_backend(WrappedDevice& device, const char* parameters);
// Null for another's back end.
ggml_backend_t stock_backend_of(ggml_backend_t backend);

// Runs `body` at the C boundary.
template <class Body>
ggml_status guarded(Body body) noexcept {
  try {
    body();
    return GGML_STATUS_SUCCESS;
  } catch (const std::exception& error) {
    say(error.what());
    return GGML_STATUS_FAILED;
  }
}

}  // namespace qc::ggml
