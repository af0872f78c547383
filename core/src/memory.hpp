// Where a run's arguments lie: devices, alignment, strides and overlap.
#pragma once

#include "arguments.hpp"
#include "registry/manifest.hpp"

namespace qc::core {

// The bytes from the first element of an argument to its last.
struct Region {
  const char* name;
  uintptr_t begin;
  uintptr_t end;
  const qc_tensor* tensor;  // null for plain bytes
  Mask slot;                // 0 for what is no argument by itself
  Mask may_alias;
  bool written;
};

class Footprint {
 public:
  explicit Footprint(qc_device device) : device_(device) {}

  // Checks a checked_tensor(), and copies it with explicit strides into `view`, which must outlive this.
  void add_tensor(const char* name, const qc_tensor& tensor, registry::Strides strides, bool written,
                  qc_tensor& view, Mask slot = 0, Mask may_alias = 0);
  void add_bytes(const char* name, const void* data, uint64_t bytes, uint64_t alignment, bool written);

  void check_device(const char* name, qc_device device) const {
    if (!same_device(device, device_)) {
      fail(QC_INVALID_ARGUMENT, name, " is on ", show_device(device), ", but the plan is for ",
           show_device(device_));
    }
  }

  void check_overlap() const;

 private:
  // The two more are the workspace and the status word.
  static constexpr size_t kCapacity = registry::kMaxNames + registry::kMaxWeights * registry::kMaxPlanes + 2;

  qc_device device_;
  size_t count_ = 0;
  std::array<Region, kCapacity> regions_;  // only the first count_ are set
};

}  // namespace qc::core
