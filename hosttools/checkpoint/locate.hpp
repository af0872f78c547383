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

// The path itself, unless it is a folder. Then the file that transformers would take; or else its shard
// index; or else all its safetensors files; or else a file of its one GGUF model. With `added_name`, as if
// the folder held that file too.
std::vector<std::string> locate(const std::string& path, const std::string& added_name = "");

// Of a safetensors file, by its name or by an index beside it.
bool is_one_of_several_shards(const std::string& file);

}  // namespace qc::checkpoint
