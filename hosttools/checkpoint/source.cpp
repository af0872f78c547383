#include "checkpoint/source.hpp"

#include <sys/mman.h>

namespace qc::checkpoint {
namespace {

constexpr size_t kLongestPath = 4096;

}  // namespace

Error::Error(const std::string& file, const std::string& cause)
    : std::runtime_error(printable(file, kLongestPath) + ": " + cause) {}

Error::Error(const std::string& file, uint64_t offset, const std::string& cause)
    : Error(file, "offset " + std::to_string(offset) + ": " + cause) {}

void Source::release_pages() const {
  if (mapped) madvise(const_cast<std::byte*>(bytes.data()), bytes.size(), MADV_DONTNEED);
}

void Source::refuse(uint64_t offset, const std::string& cause) const { throw Error(name, offset, cause); }

std::string over_limit(const std::string& what, uint64_t value, uint64_t limit) {
  return what + " is " + std::to_string(value) + ", over the limit of " + std::to_string(limit);
}

}  // namespace qc::checkpoint
