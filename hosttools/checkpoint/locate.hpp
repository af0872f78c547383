// Which files make up a checkpoint.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace qc::checkpoint {

// A path of the form STEM-00002-of-00005.EXTENSION.
struct PartName {
  std::string stem;
  std::string extension;
  uint64_t number = 0;  // From 1.
  uint64_t count = 0;

  static std::optional<PartName> parse(const std::string& path);
  [[nodiscard]] std::string sibling(uint64_t other_number) const;
};

// The path itself, unless it is a folder. Then its shard index; or else all its safetensors files; or else
// a file of its one GGUF model.
std::vector<std::string> locate(const std::string& path);

}  // namespace qc::checkpoint
