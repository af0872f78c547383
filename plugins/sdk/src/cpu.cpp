#include <quixicore/sdk/cpu.hpp>

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>

#include <atomic>

namespace qc::sdk {

void detail::parallel_ranges(int64_t count, const void* body, void (*run)(const void*, int64_t, int64_t)) {
  using Range = tbb::blocked_range<int64_t>;
  tbb::parallel_for(Range(0, count), [&](const Range& range) { run(body, range.begin(), range.end()); });
}

void fail_on_data(const Call& call, uint32_t fault, const std::string& message) {
  if (call.launch().status != nullptr) std::atomic_ref(*call.launch().status).fetch_or(fault);
  throw DataFault(message);
}

}  // namespace qc::sdk
