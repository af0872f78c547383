#include "device.hpp"

#include "common/gpu_info.hpp"
#include "projection.hpp"

namespace qc::ggml {
namespace {

WrappedDevice& wrapped(ggml_backend_dev_t device) { return *static_cast<WrappedDevice*>(device->context); }

// The stock device's own function.
template <auto Function, class... Arguments>
auto forward(ggml_backend_dev_t device, Arguments... arguments) {
  return Function(wrapped(device).stock, arguments...);
}

const char* name_of(ggml_backend_dev_t device) { return wrapped(device).name.c_str(); }

// llama.cpp puts layers only on GPUs.
enum ggml_backend_dev_type type_of(ggml_backend_dev_t device) {
  return wrapped(device).device.type == QC_CPU ? GGML_BACKEND_DEVICE_TYPE_GPU
                                               : forward<ggml_backend_dev_type>(device);
}

void get_properties(ggml_backend_dev_t device, ggml_backend_dev_props* properties) {
  forward<ggml_backend_dev_get_props>(device, properties);
  properties->name = name_of(device);
  properties->type = type_of(device);
  properties->caps.buffer_from_host_ptr = false;
}

bool supports_operation(ggml_backend_dev_t handle, const ggml_tensor* node) {
  const WrappedDevice& device = wrapped(handle);
  for (const ggml_tensor* source : node->src) {
    if (source == nullptr || source->buffer == nullptr || device.holds(*source)) continue;
    if (source->buffer->buft->iface.get_name == device.buffer_type.iface.get_name) return false;
  }
  // Stock's CUDA has no ternary types.
  return ggml_backend_dev_supports_op(device.stock, node) ||
         (is_product(*node) && device.holds(*node->src[0]));
}

// A wrapped CPU keeps to its own memory, as a GPU does.
bool supports_buffer_type(ggml_backend_dev_t handle, ggml_backend_buffer_type_t type) {
  const WrappedDevice& device = wrapped(handle);
  return type == &device.buffer_type ||
         (device.device.type == QC_CUDA && ggml_backend_dev_supports_buft(device.stock, type));
}

// Events are stock's own, and lead back to it.
constexpr ggml_backend_device_i device_interface{
    .get_name = name_of,
    .get_description = forward<ggml_backend_dev_description>,
    .get_memory = forward<ggml_backend_dev_memory>,
    .get_type = type_of,
    .get_props = get_properties,
    .init_backend = [](ggml_backend_dev_t device,
                       const char* parameters) { return create_backend(wrapped(device), parameters); },
    .get_buffer_type = [](ggml_backend_dev_t device) { return &wrapped(device).buffer_type; },
    .get_host_buffer_type = forward<ggml_backend_dev_host_buffer_type>,
    .buffer_from_host_ptr = nullptr,
    .supports_op = supports_operation,
    .supports_buft = supports_buffer_type,
    .offload_op = forward<ggml_backend_dev_offload_op>,
    .event_new = forward<ggml_backend_event_new>,
    .event_free = nullptr,
    .event_synchronize = nullptr};

}  // namespace

WrappedDevice::WrappedDevice(ggml_backend_reg_t owner, size_t index, ggml_backend_dev_t stock, Device device)
    : name(cat("QUIXI", index)),
      stock(stock),
      device(device),
      gpu(device.type == QC_CUDA ? host::gpu_info(registry(), device) : qc_gpu_info{}),
      handle{device_interface, owner, this},
      buffer_type{buffer_type_interface(), &handle, this} {}

std::shared_mutex& layout_mutex() {
  static auto& mutex = *new std::shared_mutex;
  return mutex;
}

}  // namespace qc::ggml
