// The faults that a CPU kernel's threads find in the data, as one error.
#pragma once

#include <quixicore/sdk/cpu.hpp>
#include <quixicore/sdk/detail/arguments.hpp>

#include <mutex>
#include <sstream>
#include <tuple>

namespace qc::sdk::detail {

class FirstFault final : public FaultLog {
 public:
  // Keeps the least, so that the message does not depend on the threads.
  void note(uint32_t fault, const char* tensor, int64_t index, double value) override {
    const std::lock_guard lock(mutex_);
    const Found found{tensor, index, value, fault};
    if (faults_ == 0 || found < first_) first_ = found;
    faults_ |= fault;
  }

  void fail_if_any(const Call& call) const {
    if (faults_ == 0) return;
    const auto& [tensor, index, value, fault] = first_;
    std::ostringstream message;
    message.precision(fault == QC_FAULT_INDEX ? 19 : 6);
    message << tensor << '[' << index << "] has the value " << value << ", which is "
            << (fault == QC_FAULT_INDEX ? "out of range" : "not allowed there");
    fail_on_data(call, faults_, message.str());
  }

 private:
  using Found = std::tuple<std::string_view, int64_t, double, uint32_t>;

  std::mutex mutex_;
  uint32_t faults_ = 0;
  Found first_;
};

}  // namespace qc::sdk::detail
