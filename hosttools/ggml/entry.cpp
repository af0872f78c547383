// What ggml finds when it loads the back end: a device for each of stock's GPUs, or else one round the CPU.
#include <dlfcn.h>

#include <cstdlib>
#include <deque>
#include <sstream>

#include "device.hpp"
#include "ggml_facts.hpp"

namespace qc::ggml {
namespace {

void check_ggml() {
  std::istringstream built(facts_when_built);
  std::string expected, found;
  if (all_facts([&](const std::string& fact) {
        return std::getline(built, expected) && expected == (found = fact);
      }))
    return;
  throw Error(
      QC_ADAPTER_NOT_WIRED,
      cat("this back end was built for another ggml, which has ", quote(expected), " where this one has ",
          quote(found),
          ". Rebuild it with scripts/llama-cpp SOURCE, where SOURCE is the folder of this llama.cpp"));
}

class Devices {
 public:
  Devices() {
    check_ggml();
    stock_ = ggml_backend_reg_by_name("CUDA");
    const bool has_gpus = stock_ != nullptr && ggml_backend_reg_dev_count(stock_) > 0;
    has_gpus ? wrap_gpus() : wrap_cpu();
  }

  ggml_backend_reg_t handle() { return &handle_; }

  // Of two devices on one GPU, llama.cpp takes the first. So stock's go behind ours, where they can still be
  // named.
  void come_first() {
    if (devices_.front().device.type != QC_CUDA) return;
    Dl_info library{};
    if (dladdr(reinterpret_cast<void*>(stock_->iface.get_name), &library) == 0 ||
        dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE) == nullptr)
      return;
    ggml_backend_unload(stock_);
    ggml_backend_register(&handle_);
    ggml_backend_register(stock_);
  }

 private:
  static Devices& of(ggml_backend_reg_t handle) { return *static_cast<Devices*>(handle->context); }

  // Stock may make several devices of one GPU, and deals them out in turn.
  void wrap_gpus() {
    int32_t gpus = 0;
    check(registry().runtime().gpu_count(&gpus));
    for (size_t index = 0; index < ggml_backend_reg_dev_count(stock_); ++index)
      devices_.emplace_back(&handle_, index, ggml_backend_reg_dev_get(stock_, index),
                            cuda(static_cast<int32_t>(index % gpus)));
  }

  // Tests get two, to split a model.
  void wrap_cpu() {
    ggml_backend_dev_t stock = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (stock == nullptr)
      throw Error(QC_ADAPTER_NOT_WIRED,
                  "there is no back end to wrap; load this one after ggml_backend_load_all()");
    stock_ = ggml_backend_dev_backend_reg(stock);
    for (size_t index = 0; index < (is_under_test() ? 2 : 1); ++index)
      devices_.emplace_back(&handle_, index, stock, cpu);
    say("llama.cpp has no CUDA device, so QUIXI0 uses the CPU kernels. They are references, and slower than "
        "llama.cpp's");
  }

  static void set_threads(ggml_backend_t backend, int threads) {
    ggml_backend_t stock = stock_backend_of(backend);
    reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(ggml_backend_get_device(stock)), "ggml_backend_set_n_threads"))(stock,
                                                                                                     threads);
  }

  // Stock's, since it runs the nodes that they bear on.
  static ggml_backend_feature* list_features(ggml_backend_reg_t handle) {
    ggml_backend_reg_t stock = of(handle).stock_;
    return reinterpret_cast<ggml_backend_get_features_t>(
        ggml_backend_reg_get_proc_address(stock, "ggml_backend_get_features"))(stock);
  }

  static void* find_function(ggml_backend_reg_t handle, const char* name) {
    void* const stock = ggml_backend_reg_get_proc_address(of(handle).stock_, name);
    const std::string_view wanted = name;
    if (stock == nullptr || wanted.ends_with("register_host_buffer")) return stock;
    if (wanted == "ggml_backend_get_features") return reinterpret_cast<void*>(list_features);
    return wanted == "ggml_backend_set_n_threads" ? reinterpret_cast<void*>(set_threads) : nullptr;
  }

  ggml_backend_reg handle_{
      GGML_BACKEND_API_VERSION,
      {[](ggml_backend_reg_t /*handle*/) { return "QUIXI"; },
       [](ggml_backend_reg_t handle) { return of(handle).devices_.size(); },
       [](ggml_backend_reg_t handle, size_t index) { return &of(handle).devices_.at(index).handle; },
       find_function},
      this};
  ggml_backend_reg_t stock_ = nullptr;
  std::deque<WrappedDevice> devices_;
};

}  // namespace
}  // namespace qc::ggml

// ggml calls it each time that it looks for back ends.
extern "C" QC_API ggml_backend_reg_t ggml_backend_init() {
  using namespace qc::ggml;
  ggml_backend_reg_t handle = nullptr;
  guarded([&] {
    static Devices& devices = *new Devices;
    // These two find the formats and check the setting now, while a failure can be reported.
    static_cast<void>(format_of(ggml_tensor{}));
    static_cast<void>(takes_int8(ggml_tensor{}, 0));
    devices.come_first();
    handle = devices.handle();
  });
  return handle;
}
