#include "cli/child.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <memory>
#include <system_error>

namespace qc::cli {
namespace {

// The first byte of the report is its End. A child that ends some other way leaves it empty.
[[noreturn]] void be_child(const std::function<std::string()>& work, unsigned seconds, FILE* report) {
  const rlimit no_core_file{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // Whatever a plugin prints must stay out of our JSON.
  alarm(seconds);
  std::string text;
  try {
    text = char{ChildResult::kReturned} + work();
  } catch (const std::exception& error) {
    text = char{ChildResult::kThrew} + std::string(error.what());
  }
  const bool written =
      std::fwrite(text.data(), 1, text.size(), report) == text.size() && std::fflush(report) == 0;
  _exit(written ? 0 : 1);
}

std::string manner_of_death(int status, unsigned seconds) {
  if (!WIFSIGNALED(status)) return "ended the process with status " + std::to_string(WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGALRM) return "did not finish within " + std::to_string(seconds) + " seconds";
  return "crashed with signal " + std::to_string(WTERMSIG(status)) + " (" + strsignal(WTERMSIG(status)) + ")";
}

struct CloseFile {
  void operator()(FILE* file) const { std::fclose(file); }
};

}  // namespace

ChildResult run_in_child(const std::function<std::string()>& work, unsigned seconds) {
  int ends[2];
  if (pipe(ends) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  const std::unique_ptr<FILE, CloseFile> reader(fdopen(ends[0], "r"));
  std::unique_ptr<FILE, CloseFile> writer(fdopen(ends[1], "w"));
  std::cout.flush();
  const pid_t child = reader && writer ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a child process");
  if (child == 0) be_child(work, seconds, writer.get());
  writer.reset();

  std::string report;
  for (int byte = std::fgetc(reader.get()); byte != EOF; byte = std::fgetc(reader.get())) {
    report += static_cast<char>(byte);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (status != 0 || report.empty()) return {ChildResult::kDied, manner_of_death(status, seconds)};
  return {static_cast<ChildResult::End>(report[0]), report.substr(1)};
}

}  // namespace qc::cli
