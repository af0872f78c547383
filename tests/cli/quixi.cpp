#include "quixi.hpp"

#include <sys/wait.h>

#include <cmath>
#include <set>

#include "common/numbers.hpp"

namespace qc::test {

std::filesystem::path bin_folder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

std::string shell_quoted(const std::string& word) {
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

Outcome Shell::run(const std::string& line) const {
  create_directories(path(""));
  const std::string script = "cd " + shell_quoted(path("")) +
                             " && export PATH=" + shell_quoted(bin_folder()) +
                             ":\"$PATH\" QUIXICORE_PLUGIN_PATH=" + shell_quoted(path("plugins")) +
                             " && exec </dev/null >../out 2>../err && (" + line + ")";
  const int status = std::system(script.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read_file(folder_ / "out"),
          read_file(folder_ / "err")};
}

std::string Shell::text(const std::string& line) const {
  const Outcome outcome = run(line);
  REQUIRE_MESSAGE(outcome.status == 0, line, "\n", outcome.out, outcome.err);
  return outcome.out;
}

std::string Shell::refusal(const std::string& line, int status) const {
  const Outcome outcome = run(line);
  CHECK_MESSAGE(outcome.status == status, line, "\n", outcome.err);
  CHECK(outcome.out == "");
  return outcome.err;
}

std::vector<float> Shell::read_floats(const std::string& name) const {
  const std::string bytes = read(name);
  return host::decode({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()}, QC_F32);
}

std::string Shell::files() const {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path("")))
    names.insert(entry.path().filename());
  std::string joined;
  for (const std::string& name : names) joined += (joined.empty() ? "" : " ") + name;
  return joined;
}

void Shell::install_row8() const {
  write("plugins/row8.yaml", R"(
schema_version: 1
name: row8
family: quantization
library: librow8.so
abi: 1
formats:
  row8:
    block_length: 4
    block_bytes: 4
    planes:
      row_scale: {dtype: [f32, f64], shape: [N], row_axis: 0}
kernels:
  - {operation: quantize, devices: [cpu]}
  - {operation: dequantize, devices: [cpu]}
  - {operation: prepare, devices: [cpu]}
  - {operation: qgemm, devices: [cpu]}
)");
  copy_file(bin_folder() / "test_cli_row8.so", path("plugins/librow8.so"));
}

void Shell::claim_cuda_kernels() const {
  create_directories(path("plugins"));
  for (const auto& entry : std::filesystem::directory_iterator(bin_folder() / "../lib/quixicore")) {
    const std::string name = "plugins/" + entry.path().filename().string();
    if (entry.path().extension() != ".yaml") {
      create_symlink(entry.path(), path(name));
      continue;
    }
    std::string manifest = read_file(entry.path());
    if (const size_t line = manifest.find("built_without:"); line != std::string::npos)
      manifest.insert(line, "#");
    write(name, manifest);
  }
}

std::string bytes_of(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

std::vector<float> seeded_floats(size_t count, uint64_t seed) {
  return host::normal_values(static_cast<int64_t>(count), seed);
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  REQUIRE(actual.size() == expected.size());
  double error = 0;
  double power = 0;
  for (size_t index = 0; index < actual.size(); ++index) {
    error += std::pow(double{actual[index]} - expected[index], 2);
    power += std::pow(double{expected[index]}, 2);
  }
  return std::sqrt(error / power);
}

bool lists(const Json& entries, const std::string& name) {
  return std::any_of(entries.begin(), entries.end(),
                     [&](const Json& entry) { return entry["name"] == name; });
}

}  // namespace qc::test
