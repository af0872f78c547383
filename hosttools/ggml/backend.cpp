// Our back end, as ggml calls it. Stock does the copies and the waiting.
#include "buffer.hpp"
#include "executor.hpp"

namespace qc::ggml {
namespace {

ggml_guid guid = {0x71, 0x75, 0x69, 0x78, 0x69, 0x63, 0x6F, 0x72,
                  0x65, 0x9D, 0x3B, 0x52, 0xE4, 0x07, 0xA1, 0x6C};

Executor& executor_of(ggml_backend_t backend) { return *static_cast<Executor*>(backend->context); }

template <auto Function, Access Kind, class Tensor, class... Arguments>
void access(ggml_backend_t backend, Tensor* tensor, Arguments... arguments) {
  ggml_tensor own = as_stock(tensor, Kind);
  Function(executor_of(backend).stock(), &own, arguments...);
}

bool copy_tensor(ggml_backend_t sender, ggml_backend_t receiver, const ggml_tensor* from, ggml_tensor* to) {
  ggml_backend_t stock_sender = stock_backend_of(sender), stock = executor_of(receiver).stock();
  const ggml_tensor source = as_stock(from, Access::read);
  ggml_tensor target = as_stock(to, Access::write);
  return stock->iface.cpy_tensor_async(stock_sender != nullptr ? stock_sender : sender, stock, &source,
                                       &target);
}

void destroy(ggml_backend_t backend) {
  const std::unique_lock lock(layout_mutex());
  delete &executor_of(backend);
  delete backend;
}

ggml_backend_i interface_like(const ggml_backend_i& stock) {
  ggml_backend_i own{};
  own.get_name = [](ggml_backend_t backend) { return executor_of(backend).device().name.c_str(); };
  own.free = destroy;
  own.set_tensor_async = access<ggml_backend_tensor_set_async, Access::write>;
  own.get_tensor_async = access<ggml_backend_tensor_get_async, Access::read>;
  own.set_tensor_2d_async = access<ggml_backend_tensor_set_2d_async, Access::write>;
  own.get_tensor_2d_async = access<ggml_backend_tensor_get_2d_async, Access::read>;
  if (stock.cpy_tensor_async != nullptr) own.cpy_tensor_async = copy_tensor;
  own.synchronize = [](ggml_backend_t backend) { ggml_backend_synchronize(executor_of(backend).stock()); };
  own.graph_compute = [](ggml_backend_t backend, ggml_cgraph* graph) {
    return guarded([&] { executor_of(backend).run(*graph); });
  };
  own.graph_optimize = [](ggml_backend_t backend, ggml_cgraph* graph,
                          ggml_backend_graph_optimize_params* allocator) {
    guarded([&] { executor_of(backend).arrange(*graph, *allocator); });
  };
  if (stock.event_record == nullptr) return own;
  own.event_record = [](ggml_backend_t backend, ggml_backend_event_t event) {
    ggml_backend_event_record(event, executor_of(backend).stock());
  };
  own.event_wait = [](ggml_backend_t backend, ggml_backend_event_t event) {
    ggml_backend_event_wait(executor_of(backend).stock(), event);
  };
  return own;
}

}  // namespace

ggml_backend_t create_backend(WrappedDevice& device, const char* parameters) {
  ggml_backend_t stock = ggml_backend_dev_init(device.stock, parameters);
  if (stock == nullptr) return nullptr;
  const std::unique_lock lock(layout_mutex());
  return new ggml_backend{&guid, interface_like(stock->iface), &device.handle, new Executor(device, stock)};
}

ggml_backend_t stock_backend_of(ggml_backend_t backend) {
  return backend->guid == &guid ? executor_of(backend).stock() : nullptr;
}

}  // namespace qc::ggml
