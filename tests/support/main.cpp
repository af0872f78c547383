#define DOCTEST_CONFIG_IMPLEMENT
#include "support/support.hpp"

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>

namespace qc::test {
namespace {

std::map<std::string, int>& skip_counts() {
  static std::map<std::string, int> counts;
  return counts;
}

}  // namespace

void skip(const std::string& reason) { ++skip_counts()[reason]; }

std::optional<std::filesystem::path> outside_data(const std::filesystem::path& relative) {
  const char* folder = std::getenv("QUIXICORE_TEST_DATA");
  if (folder == nullptr || *folder == '\0') {
    skip("QUIXICORE_TEST_DATA is not set");
    return std::nullopt;
  }
  return std::filesystem::path(folder) / relative;
}

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  file << content << std::flush;
  if (!file) throw std::runtime_error("cannot write " + path.string());
}

ScratchFolder::ScratchFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "quixicore-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace qc::test

int main(int argc, char** argv) {
  const int failed = doctest::Context(argc, argv).run();
  for (const auto& [reason, count] : qc::test::skip_counts()) {
    std::cout << "SKIPPED " << count << " of those: " << reason << '\n';
  }
  if (failed != 0) return failed;
  return qc::test::skip_counts().empty() ? 0 : 77;
}
