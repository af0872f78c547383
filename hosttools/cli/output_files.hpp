#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace qc::cli {

// Files that appear whole or not at all. Each is written beside its place, and all are renamed once all
// are complete. An error or a fatal signal before that removes what was written.
class OutputFiles {
 public:
  // Refuses, before any work is done, an output that is an input, is named twice or cannot be created.
  OutputFiles(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs,
              bool make_folders = false);
  ~OutputFiles();
  OutputFiles(const OutputFiles&) = delete;
  OutputFiles& operator=(const OutputFiles&) = delete;

  void append(size_t index, std::string_view bytes);
  // For a file that is written out of order. Sets its length, and fails now if the disk has no room.
  void reserve(size_t index, uint64_t bytes);
  void write_at(size_t index, uint64_t offset, std::string_view bytes);
  void commit();

 private:
  struct File {
    std::string name;
    std::string target;     // With links resolved, so that a link is written through, not replaced.
    std::string temporary;  // Empty for a device or a pipe, which is written directly.
    int descriptor = -1;
    bool unnamed = false;  // It takes the temporary name only when complete, so not even SIGKILL leaves it.
  };

  void make_folder(const std::string& path);
  void create(File& file);
  void name_temporary(File& file);
  void discard();

  std::vector<File> files_;
  std::deque<std::string> new_folders_;
};

}  // namespace qc::cli
