// The faults that a CPU kernel's threads find in the data, as one error.
#pragma once

#include <kernels/common/arguments.hpp>
#include <quixicore/sdk/cpu.hpp>

#include <mutex>
#include <sstream>
#include <tuple>

namespace qc::kernels {

class FirstFault final : public FaultLog {
 public:
  // Keeps the least, so that the message does not depend on the threads. A bad index comes first, since the
  // NaN that marks it may be found as a bad value.
  void note(uint32_t fault, const char* tensor, int64_t index, double value) override {
    const std::lock_guard lock(mutex_);
    const Found found{fault, tensor, index, value};
    if (faults_ == 0 || found < first_) first_ = found;
    faults_ |= fault;
  }

  void fail_if_any(const Call& call) const {
    if (faults_ == 0) return;
    const auto& [fault, tensor, index, value] = first_;
    std::ostringstream message;
    message.precision(fault == QC_FAULT_INDEX ? 19 : 6);
    message << tensor << '[' << index << "] has the value " << value << ", which is "
            << (fault == QC_FAULT_INDEX ? "out of range" : "not allowed there");
    fail_on_data(call, faults_, message.str());
  }

 private:
  using Found = std::tuple<uint32_t, std::string_view, int64_t, double>;

  std::mutex mutex_;
  uint32_t faults_ = 0;
  Found first_;
};

// Reads a job's arguments, and gives it to Device::run_tasks.
template <class Device, class Job>
struct CpuRunner {
  CpuRunner(const Planning& /*planning*/, const Job& /*planned*/) {}

  static void run(const Call& call, const std::vector<Slot>& slots) {
    FirstFault faults;
    Arguments in(call, slots, &faults);
    Device::run_tasks(Job(in));
    faults.fail_if_any(call);
  }
};

}  // namespace qc::kernels
