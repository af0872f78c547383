#include "cli/child.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <memory>
#include <system_error>
#include <utility>

namespace qc::cli {
namespace {

// Each note ends in a zero byte, and an empty one says that the work has ended.
[[noreturn]] void be_child(const std::function<void(const Notify&)>& work, unsigned seconds,
                           FILE* report) noexcept {
  const rlimit no_core_file{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // Whatever a plugin prints must stay out of our JSON.
  const Notify notify = [&](const std::string& note) {
    alarm(seconds);
    if (std::fputs(note.c_str(), report) < 0 || std::fputc(0, report) < 0 || std::fflush(report) != 0)
      _exit(1);
  };
  alarm(seconds);
  work(notify);
  notify("");
  _exit(0);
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

std::string watch_child(const std::function<void(const Notify&)>& work, unsigned seconds,
                        const Notify& hear) {
  int ends[2];
  if (pipe(ends) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  const std::unique_ptr<FILE, CloseFile> reader(fdopen(ends[0], "r"));
  std::unique_ptr<FILE, CloseFile> writer(fdopen(ends[1], "w"));
  std::cout.flush();
  const pid_t child = reader && writer ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a child process");
  if (child == 0) be_child(work, seconds, writer.get());
  writer.reset();

  std::string note;
  bool ended = false;
  for (int byte = std::fgetc(reader.get()); byte != EOF; byte = std::fgetc(reader.get())) {
    if (byte != 0) {
      note += static_cast<char>(byte);
    } else if (note.empty()) {
      ended = true;
    } else {
      hear(std::exchange(note, {}));
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  return ended && status == 0 ? "" : manner_of_death(status, seconds);
}

ChildResult run_in_child(const std::function<std::string()>& work, unsigned seconds) {
  const auto report = [&](const Notify& notify) {
    try {
      notify('r' + work());
    } catch (const std::exception& error) {
      notify('t' + std::string(error.what()));
    }
  };
  ChildResult result;
  const std::string death = watch_child(report, seconds, [&](const std::string& note) {
    result = {note[0] == 'r' ? ChildResult::kReturned : ChildResult::kThrew, note.substr(1)};
  });
  return death.empty() ? result : ChildResult{ChildResult::kDied, death};
}

}  // namespace qc::cli
