// Our buffers. Each wraps one of stock's, which does the copying.
#include "buffer.hpp"

namespace qc::ggml {
namespace {

WrappedBuffer& wrapped(ggml_backend_buffer_t buffer) { return *static_cast<WrappedBuffer*>(buffer->context); }
ggml_backend_buffer_t stock_of(ggml_backend_buffer_t buffer) { return wrapped(buffer).stock.get(); }

WrappedDevice& device_of(ggml_backend_buffer_type_t type) {
  return *static_cast<WrappedDevice*>(type->context);
}
ggml_backend_buffer_type_t stock_of(ggml_backend_buffer_type_t type) {
  return ggml_backend_dev_buffer_type(device_of(type).stock);
}

// The bytes are gone, or are about to be.
void forget_layouts(WrappedBuffer& buffer) {
  if (!buffer.known.empty()) ++buffer.device.epoch;
  buffer.known.clear();
  buffer.has_prepared = false;
}

void free_buffer(ggml_backend_buffer_t handle) {
  const std::unique_ptr<WrappedBuffer> buffer(&wrapped(handle));
  const std::unique_lock lock(layout_mutex());
  buffer->device.buffers.erase(handle);
  forget_layouts(*buffer);
}

void clear(ggml_backend_buffer_t buffer, uint8_t value) {
  if (wrapped(buffer).has_prepared) {
    const std::unique_lock lock(layout_mutex());
    forget_layouts(wrapped(buffer));
  }
  ggml_backend_buffer_clear(stock_of(buffer), value);
}

ggml_status init_tensor(ggml_backend_buffer_t buffer, ggml_tensor* tensor) {
  if (tensor->view_src != nullptr) return GGML_STATUS_SUCCESS;
  ggml_backend_buffer_set_usage(stock_of(buffer), buffer->usage);
  ggml_tensor own = as_stock(tensor, Access::read);
  return ggml_backend_buffer_init_tensor(stock_of(buffer), &own);
}

// ggml's own function, on the tensor as stock sees it.
template <auto Function, Access Kind, class Tensor, class... Arguments>
void access(ggml_backend_buffer_t /*buffer*/, Tensor* tensor, Arguments... arguments) {
  ggml_tensor own = as_stock(tensor, Kind);
  Function(&own, arguments...);
}

bool copy_tensor(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* from, ggml_tensor* to) {
  const ggml_tensor source = as_stock(from, Access::read);
  ggml_tensor target = as_stock(to, Access::write);
  return ggml_backend_buffer_copy_tensor(&source, &target);
}

class Batch {
 public:
  Batch(const ggml_tensor* const* tensors, size_t count, Access access) {
    for (size_t i = 0; i < count; ++i) own_.push_back(as_stock(tensors[i], access));
    for (ggml_tensor& tensor : own_) pointers_.push_back(&tensor);
  }

  ggml_tensor* const* data() const { return pointers_.data(); }

 private:
  std::vector<ggml_tensor> own_;
  std::vector<ggml_tensor*> pointers_;
};

template <auto Member, Access Kind, class Tensor, class Data>
void access_batch(ggml_backend_buffer_t buffer, Tensor* const* tensors, Data* const* data,
                  const size_t* offsets, const size_t* sizes, size_t count) {
  (stock_of(buffer)->iface.*Member)(stock_of(buffer), Batch(tensors, count, Kind).data(), data, offsets,
                                    sizes, count);
}

bool copy_batch(ggml_backend_buffer_t buffer, const ggml_tensor* const* from, ggml_tensor* const* to,
                size_t count) {
  return stock_of(buffer)->iface.cpy_tensor_n(stock_of(buffer), Batch(from, count, Access::read).data(),
                                              Batch(to, count, Access::write).data(), count);
}

ggml_backend_buffer_i interface_like(const ggml_backend_buffer_i& stock) {
  ggml_backend_buffer_i own{};
  own.free_buffer = free_buffer;
  own.get_base = [](ggml_backend_buffer_t buffer) { return ggml_backend_buffer_get_base(stock_of(buffer)); };
  own.init_tensor = init_tensor;
  own.memset_tensor = access<ggml_backend_tensor_memset, Access::write>;
  own.set_tensor = access<ggml_backend_tensor_set, Access::write>;
  own.get_tensor = access<ggml_backend_tensor_get, Access::read>;
  own.set_tensor_2d = access<ggml_backend_tensor_set_2d, Access::write>;
  own.get_tensor_2d = access<ggml_backend_tensor_get_2d, Access::read>;
  own.cpy_tensor = copy_tensor;
  own.clear = clear;
  if (stock.set_tensor_n != nullptr)
    own.set_tensor_n = access_batch<&ggml_backend_buffer_i::set_tensor_n, Access::write>;
  if (stock.get_tensor_n != nullptr)
    own.get_tensor_n = access_batch<&ggml_backend_buffer_i::get_tensor_n, Access::read>;
  if (stock.cpy_tensor_n != nullptr) own.cpy_tensor_n = copy_batch;
  return own;
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
  ggml_backend_buffer_t stock = ggml_backend_buft_alloc_buffer(stock_of(type), bytes);
  if (stock == nullptr) return nullptr;
  WrappedDevice& device = device_of(type);
  const std::unique_lock lock(layout_mutex());
  return *device.buffers
              .insert(ggml_backend_buffer_init(type, interface_like(stock->iface),
                                               new WrappedBuffer{device, ggml_backend_buffer_ptr(stock)},
                                               bytes))
              .first;
}

// Room for either layout, since a buffer is marked as weights only after it is allocated.
size_t bytes_to_allocate(ggml_backend_buffer_type_t type, const ggml_tensor* tensor) {
  size_t prepared = 0;
  if (format_of(*tensor) != nullptr)
    guarded([&] { prepared = describe_weights(*tensor, cpu, Layout::prepared).bytes; });
  return std::max(prepared, ggml_backend_buft_get_alloc_size(stock_of(type), tensor));
}

const char* name_of(ggml_backend_buffer_type_t type) { return device_of(type).name.c_str(); }

}  // namespace

ggml_tensor as_stock(const ggml_tensor* tensor, Access access) {
  ggml_tensor own = *tensor;
  if (const WrappedBuffer* buffer = buffer_of(*tensor)) {
    make_canonical(*tensor, access);
    own.buffer = buffer->stock.get();
    own.view_src = nullptr;
  }
  return own;
}

ggml_backend_buffer_type_i buffer_type_interface() {
  ggml_backend_buffer_type_i own{};
  own.get_name = name_of;
  own.alloc_buffer = allocate;
  own.get_alignment = [](ggml_backend_buffer_type_t type) {
    return ggml_backend_buft_get_alignment(stock_of(type));
  };
  own.get_max_size = [](ggml_backend_buffer_type_t type) {
    return ggml_backend_buft_get_max_size(stock_of(type));
  };
  own.get_alloc_size = bytes_to_allocate;
  return own;
}

}  // namespace qc::ggml
