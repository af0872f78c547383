// Header-only C++ wrapper of quixicore.h. Failures throw qc::Error.
#pragma once

#include <quixicore/quixicore.h>
#include <quixicore/runtime.h>
#include <quixicore/types.hpp>

#include <cstring>
#include <memory>
#include <new>
#include <string>
#include <vector>

namespace qc {

inline void check(qc_status status) {
  if (status != QC_OK) throw Error(status, qc_last_error());
}

class Plan {
 public:
  explicit Plan(qc_plan* plan) : plan_(plan, qc_plan_destroy) {}

  [[nodiscard]] uint64_t workspace_bytes() const { return qc_plan_workspace_bytes(get()); }
  [[nodiscard]] std::string describe() const { return qc_plan_describe(get()); }

  // One of the operation's tensors at the planned sizes, without data.
  [[nodiscard]] Tensor shape(const char* name) const {
    Tensor tensor;
    check(qc_plan_shape(get(), name, &tensor));
    return tensor;
  }

  void run(Args args, const Launch& launch = {}) const {
    check(qc_run(get(), args.data(), args.size(), &launch));
  }

  [[nodiscard]] const qc_plan* get() const { return plan_.get(); }

 private:
  std::shared_ptr<qc_plan> plan_;
};

// Memory on the CPU or a GPU, for hosts with no allocator of their own. Its copies wait until done.
class Buffer {
 public:
  Buffer() = default;

  [[nodiscard]] void* data() const { return memory_.get(); }
  [[nodiscard]] uint64_t bytes() const { return bytes_; }
  [[nodiscard]] Device device() const { return device_; }

  void write(const void* from, uint64_t bytes, uint64_t offset = 0) const {
    copy(at(offset, bytes), from, bytes);
  }
  void read(void* to, uint64_t bytes, uint64_t offset = 0) const { copy(to, at(offset, bytes), bytes); }

 private:
  friend class Registry;

  Buffer(const qc_runtime* runtime, Device device, uint64_t bytes)
      : runtime_(runtime), device_(device), bytes_(bytes) {
    if (bytes == 0) return;
    if (runtime == nullptr) {
      constexpr std::align_val_t alignment{QC_WORKSPACE_ALIGNMENT};
      memory_.reset(::operator new(bytes, alignment),
                    [=](void* memory) { ::operator delete(memory, alignment); });
      return;
    }
    void* allocated = nullptr;
    check(runtime->allocate(device.ordinal, bytes, &allocated));
    memory_.reset(allocated, [=](void* memory) { runtime->release(device.ordinal, memory); });
  }

  [[nodiscard]] char* at(uint64_t offset, uint64_t bytes) const {
    if (offset > bytes_ || bytes > bytes_ - offset) {
      throw Error(QC_INVALID_ARGUMENT, std::to_string(bytes) + " bytes at offset " + std::to_string(offset) +
                                           " do not fit a buffer of " + std::to_string(bytes_));
    }
    return static_cast<char*>(data()) + offset;
  }

  void copy(void* to, const void* from, uint64_t bytes) const {
    if (bytes == 0) return;
    if (runtime_ == nullptr) {
      std::memcpy(to, from, bytes);
      return;
    }
    check(runtime_->copy(device_.ordinal, nullptr, to, from, bytes));
    check(runtime_->stream_synchronize(device_.ordinal, nullptr));
  }

  const qc_runtime* runtime_ = nullptr;
  Device device_ = cpu;
  uint64_t bytes_ = 0;
  std::shared_ptr<void> memory_;
};

enum class Layout { canonical, prepared };

class Registry {
 public:
  explicit Registry(const std::vector<std::string>& folders = {}, uint32_t flags = 0) {
    std::vector<const char*> names;
    names.reserve(folders.size());
    for (const auto& folder : folders) names.push_back(folder.c_str());
    const qc_open_options options{QC_OPEN_OPTIONS_SIZE, flags, names.data(), names.size()};
    qc_registry* opened = nullptr;
    check(qc_open(&options, &opened));
    registry_.reset(opened, qc_close);
  }

  // For one that was opened through the C interface.
  static Registry sharing(std::shared_ptr<qc_registry> handle) { return {Shared{}, std::move(handle)}; }

  [[nodiscard]] std::vector<std::string> list(qc_subject subject) const {
    const char* const* names = nullptr;
    uint64_t count = 0;
    check(qc_list(get(), subject, &names, &count));
    return {names, names + count};
  }

  [[nodiscard]] std::string describe(qc_subject subject, const char* name = nullptr) const {
    const char* json = nullptr;
    check(qc_describe(get(), subject, name, &json));
    return json;
  }

  void load(const char* plugin) const { check(qc_load(get(), plugin)); }

  [[nodiscard]] const qc_runtime& runtime() const {
    const void* table = nullptr;
    check(qc_interface(get(), QC_RUNTIME_INTERFACE, &table));
    return *static_cast<const qc_runtime*>(table);
  }

  // The first GPU, or else the CPU; qc_last_error() then says why there is no GPU.
  [[nodiscard]] Device default_device() const {
    const void* table = nullptr;
    int32_t count = 0;
    if (qc_interface(get(), QC_RUNTIME_INTERFACE, &table) == QC_OK) {
      static_cast<const qc_runtime*>(table)->gpu_count(&count);
    }
    return count > 0 ? cuda(0) : cpu;
  }

  [[nodiscard]] Buffer allocate(Device device, uint64_t bytes) const {
    return {device.type == QC_CPU ? nullptr : &runtime(), device, bytes};
  }

  // A descriptor with its size and layout tag set. The caller gives it data and planes.
  [[nodiscard]] Weights weights(const char* format, int64_t rows, int64_t cols, Device device = cpu,
                                Layout layout = Layout::canonical, int64_t experts = 1) const {
    Weights weights;
    weights.format = format;
    weights.device = device;
    weights.experts = experts;
    weights.rows = rows;
    weights.cols = cols;
    check(qc_weights_size(get(), layout == Layout::prepared ? 1 : 0, &weights));
    return weights;
  }

  [[nodiscard]] Tensor plane_shape(const qc_weights& weights, const char* plane) const {
    Tensor tensor;
    check(qc_plane_shape(get(), &weights, plane, &tensor));
    return tensor;
  }

  [[nodiscard]] Plan plan(const char* operation, Device device, Args args,
                          const PlanOptions& options = {}) const {
    const qc_plan_request request{QC_PLAN_REQUEST_SIZE, 0,           operation,      device,
                                  args.data(),          args.size(), options.kernel, options.assume_arch};
    qc_plan* created = nullptr;
    check(qc_plan_create(get(), &request, &created));
    return Plan(created);
  }

  // Plans, runs and waits, where the tensors are. Handy once; keep a Plan for anything repeated.
  void call(const char* operation, Args args, void* stream = nullptr) const {
    const Device device = args.device();
    const Plan planned = plan(operation, device, args);
    const Buffer workspace = allocate(device, planned.workspace_bytes());
    const Buffer status = allocate(device, sizeof(uint32_t));
    uint32_t faults = 0;
    status.write(&faults, sizeof faults);
    Launch launch(stream, workspace.data(), workspace.bytes());
    launch.status = static_cast<uint32_t*>(status.data());
    planned.run(args, launch);
    if (device.type == QC_CUDA) check(runtime().stream_synchronize(device.ordinal, stream));
    status.read(&faults, sizeof faults);
    if (faults != 0) {
      const char* fault =
          (faults & QC_FAULT_INDEX) != 0 ? ": an index is out of range" : ": the data holds an invalid value";
      throw Error(QC_INVALID_ARGUMENT, std::string(operation) + fault);
    }
  }

  [[nodiscard]] const qc_registry* get() const { return registry_.get(); }

 private:
  struct Shared {};
  Registry(Shared /*tag*/, std::shared_ptr<qc_registry> handle) : registry_(std::move(handle)) {}

  std::shared_ptr<qc_registry> registry_;
};

}  // namespace qc
