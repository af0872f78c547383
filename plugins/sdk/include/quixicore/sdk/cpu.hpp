// Helpers for CPU kernels.
#pragma once

#include <quixicore/sdk/plugin.hpp>

namespace qc::sdk {
namespace detail {
void parallel_ranges(int64_t count, const void* body,
                     void (*run)(const void* body, int64_t begin, int64_t end));
}

// Calls body(i) for every i below count, on TBB's threads.
template <class Body>
void parallel_for(int64_t count, const Body& body) {
  detail::parallel_ranges(count, &body, [](const void* erased, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) (*static_cast<const Body*>(erased))(i);
  });
}

class DataFault : public Error {
 public:
  explicit DataFault(const std::string& message) : Error(QC_INVALID_ARGUMENT, message) {}
};

// Reports a fault in the data: sets the status word, as a GPU kernel would, and throws a DataFault.
[[noreturn]] void fail_on_data(const Call& call, uint32_t fault, const std::string& message);

}  // namespace qc::sdk
