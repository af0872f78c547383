// A kernel of several steps gives the same outputs on both devices, even for bad data.
#pragma once

#include <quixicore/sdk/cpu.hpp>

#include <exception>

namespace qc::kernels {
using namespace sdk;

// A GPU goes on after a fault in the data, so the CPU reports its first one only after the last step.
template <class... Steps>
void run_all(const Steps&... steps) {
  std::exception_ptr first;
  const auto run = [&](const auto& step) {
    try {
      step();
    } catch (const DataFault&) {
      if (!first) first = std::current_exception();
    }
  };
  (run(steps), ...);
  if (first) std::rethrow_exception(first);
}

}  // namespace qc::kernels
