// Runs the real program, as a user would.
#pragma once

#include <nlohmann/json.hpp>

#include "support/support.hpp"

namespace qc::test {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

struct Outcome {
  int status = 0;  // As a shell gives it: 128 and up is a signal.
  std::string out;
  std::string err;
};

// Where this test program and quixi are, wherever the build folder has been copied to.
std::filesystem::path bin_folder();

std::string shell_quoted(const std::string& word);

// A scratch folder to run commands in. Its folder "plugins" is the whole of QUIXICORE_PLUGIN_PATH.
class Shell {
 public:
  // The line is for sh, with quixi on the PATH.
  Outcome run(const std::string& line) const;
  // Of a line that must succeed.
  std::string text(const std::string& line) const;
  Json json(const std::string& line) const { return Json::parse(text(line + " --json")); }
  // The message of a line that must end with this status and print no result.
  std::string refusal(const std::string& line, int status) const;

  void write(const std::string& name, std::string_view content) const { write_file(path(name), content); }
  [[nodiscard]] std::string read(const std::string& name) const { return read_file(path(name)); }
  [[nodiscard]] std::vector<float> read_floats(const std::string& name) const;
  [[nodiscard]] std::filesystem::path path(const std::string& name) const { return folder_ / "work" / name; }
  // Hidden ones too, sorted and joined by spaces.
  [[nodiscard]] std::string files() const;

  // Adds the format row8: 8-bit codes, with a plane of one scale for each row, on the CPU only.
  void install_row8() const;
  // Overrides the plugins with manifests that claim their CUDA kernels, which a CPU-only build's do not.
  void claim_cuda_kernels() const;

  [[nodiscard]] bool has_gpu() const { return !json("quixi doctor")["cuda"]["gpus"].empty(); }

 private:
  ScratchFolder folder_;
};

std::string bytes_of(const std::vector<float>& values);
std::vector<float> seeded_floats(size_t count, uint64_t seed);
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected);
bool lists(const Json& entries, const std::string& name);

}  // namespace qc::test
