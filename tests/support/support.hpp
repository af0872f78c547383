// What every test program shares: skipping, outside data and scratch folders.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace qc::test {

// Marks the running case as skipped; the caller then returns. A program that skipped anything and failed
// nothing exits with 77, which CTest reports as a skip.
void skip(const std::string& reason);

// A path under QUIXICORE_TEST_DATA. Skips the case when the variable is not set.
std::optional<std::filesystem::path> outside_data(const std::filesystem::path& relative);

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view content);

class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace qc::test

#define CHECK_CONTAINS(text, part)                                                        \
  do {                                                                                    \
    const std::string checked_text(text);                                                 \
    const std::string wanted_part(part);                                                  \
    CHECK_MESSAGE(checked_text.find(wanted_part) != std::string::npos, "\"", wanted_part, \
                  "\" is not in: ", checked_text);                                        \
  } while (false)
