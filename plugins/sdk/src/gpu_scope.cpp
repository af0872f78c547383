#include <quixicore/sdk/cuda/launch.hpp>

#include <cudaTypedefs.h>
#include <dlfcn.h>

namespace qc::sdk {
namespace {

// Since CUDA 12, cudaSetDevice makes a context, which takes hundreds of MiB. Only the driver can go back
// without one. The runtime has loaded it by now, and is not asked for these, lest that make a context too.
class Driver {
 public:
  static const Driver& get() {
    static const Driver once;
    return once;
  }

  [[nodiscard]] CUcontext current_context() const {
    CUcontext context = nullptr;
    return get_current_ != nullptr && get_current_(&context) == CUDA_SUCCESS ? context : nullptr;
  }

  void set_context(CUcontext context) const {
    if (set_current_ != nullptr) set_current_(context);
  }

  [[nodiscard]] bool is_in_use(int gpu) const {
    CUdevice device = 0;
    unsigned flags = 0;
    int active = 0;
    return get_device_ != nullptr && get_state_ != nullptr && get_device_(&device, gpu) == CUDA_SUCCESS &&
           get_state_(device, &flags, &active) == CUDA_SUCCESS && active != 0;
  }

 private:
  template <class Function>
  Function find(const char* name) const {
    return library_ != nullptr ? reinterpret_cast<Function>(dlsym(library_, name)) : nullptr;
  }

  void* library_ = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  PFN_cuCtxGetCurrent_v4000 get_current_ = find<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent");
  PFN_cuCtxSetCurrent_v4000 set_current_ = find<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent");
  PFN_cuDeviceGet_v2000 get_device_ = find<PFN_cuDeviceGet_v2000>("cuDeviceGet");
  PFN_cuDevicePrimaryCtxGetState_v7000 get_state_ =
      find<PFN_cuDevicePrimaryCtxGetState_v7000>("cuDevicePrimaryCtxGetState");
};

}  // namespace

GpuScope::GpuScope(int32_t gpu) {
  int current = 0;
  check_cuda(cudaGetDevice(&current), "finding the current GPU");
  if (current == gpu) return;
  previous_context_ = Driver::get().current_context();
  check_cuda(cudaSetDevice(gpu), ("selecting GPU " + std::to_string(gpu)).c_str());
  previous_ = current;
}

GpuScope::~GpuScope() {
  if (previous_ < 0) return;
  const Driver& driver = Driver::get();
  // A thread that never chose a GPU is said to be on the first, which nothing may be using.
  if (driver.is_in_use(previous_)) cudaSetDevice(previous_);
  driver.set_context(static_cast<CUcontext>(previous_context_));
}

}  // namespace qc::sdk
