// The bytes that a parser reads, and how it refuses them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "support/names.hpp"

namespace qc::checkpoint {

using Bytes = std::span<const std::byte>;

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class Error : public std::runtime_error {
 public:
  Error(const std::string& file, const std::string& cause);
  Error(const std::string& file, uint64_t offset, const std::string& cause);
};

// A whole file. Parsers do no input or output of their own, so any memory will do.
struct Source {
  std::string name;
  Bytes bytes;
  bool mapped = false;

  // Stops a mapping's pages that were read from counting as this process's memory. They can still be read.
  void release_pages() const;
  [[noreturn]] void refuse(uint64_t offset, const std::string& cause) const;
};

// "WHAT is VALUE, over the limit of LIMIT"
std::string over_limit(const std::string& what, uint64_t value, uint64_t limit);

}  // namespace qc::checkpoint
