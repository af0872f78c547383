// The benchmark links CUDA and cuBLAS, which quixi must not, so it is a program of its own.
#include <unistd.h>

#include <filesystem>

#include "cli/command.hpp"

namespace qc::cli {
namespace {

int start_benchmark(const Arguments& arguments) {
  std::string program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("quixi-bench");
  std::vector<std::string> words = arguments.operands();
  std::vector<char*> argv{program.data()};
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execv(program.c_str(), argv.data());
  const std::string cause = std::generic_category().message(errno);
  throw Failure("cannot start " + program + ": " + cause + "; build or install the target quixi-bench");
}

}  // namespace

Command bench_command() {
  return {.name = "bench",
          .summary = "Run the benchmark",
          .usage = "[OPTIONS]",
          .operands = {},
          .options = {},
          .examples = {},
          .run = start_benchmark,
          .forwards_arguments = true};
}

}  // namespace qc::cli
