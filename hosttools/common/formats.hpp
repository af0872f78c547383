// What a host needs to know about a format, read from its manifest.
#pragma once

#include <quixicore/quixicore.hpp>

#include <set>
#include <string>
#include <vector>

namespace qc::host {

struct PlaneInfo {
  std::string name;
  bool optional = false;
};

struct FormatInfo {
  std::string name;  // as the manifest spells it
  int64_t block_rows = 1;
  int64_t block_length = 0;
  int64_t block_bytes = 0;
  int64_t gguf_type = -1;
  std::vector<PlaneInfo> planes;
  std::set<std::string> cpu_operations;
  std::vector<uint8_t> example_block;  // may be empty
  std::vector<double> example_weights;

  [[nodiscard]] bool has(const char* operation) const { return cpu_operations.contains(operation); }
};

// Matches the name whatever its case, and throws when there is no such format.
FormatInfo format_info(const Registry& registry, const std::string& format);

}  // namespace qc::host
