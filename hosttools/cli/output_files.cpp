#include "cli/output_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <utility>

#include "cli/command.hpp"
#include "cli/text.hpp"

namespace qc::cli {
namespace {

namespace fs = std::filesystem;

// What the signal handler removes: room for weights and every plane.
std::array<std::atomic<const char*>, 8> unfinished_files;

void remove_unfinished_and_die(int signal) {
  for (const auto& slot : unfinished_files) {
    if (const char* path = slot.load()) unlink(path);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void handle_fatal_signals() {
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGABRT, SIGBUS, SIGSEGV}) {
    if (std::signal(signal, remove_unfinished_and_die) == SIG_IGN)
      std::signal(signal, SIG_IGN);  // As under nohup.
  }
  std::signal(SIGXFSZ, SIG_IGN);  // The write then fails, and is reported.
}

[[noreturn]] void fail_writing(const std::string& name) {
  const std::string cause = std::generic_category().message(errno);
  throw Failure(name + ": cannot write: " + cause);
}

std::string resolved(const std::string& name) {
  std::error_code error;
  const fs::path path = fs::weakly_canonical(fs::absolute(name, error), error);
  return error ? name : path.string();
}

std::string link_to(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

bool same_file(const std::string& a, const std::string& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent) || resolved(a) == resolved(b);
}

}  // namespace

OutputFiles::OutputFiles(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs) {
  for (const std::string& name : outputs) {
    if (name.empty()) throw UsageError("an output's name is empty");
    for (const std::string& input : inputs) {
      if (same_file(name, input)) throw Failure(name + ": this output would overwrite the input " + input);
    }
    for (const File& other : files_) {
      if (same_file(name, other.name)) throw Failure(name + ": two outputs name this one file");
    }
    files_.push_back({name, resolved(name), "", -1});
  }
  handle_fatal_signals();
  try {
    for (File& file : files_) create(file);
  } catch (...) {
    discard();
    throw;
  }
}

OutputFiles::~OutputFiles() { discard(); }

void OutputFiles::create(File& file) {
  struct stat old {};
  const bool exists = stat(file.name.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    file.descriptor = open(file.name.c_str(), O_WRONLY | O_CLOEXEC);
    if (file.descriptor < 0) fail_writing(file.name);
    return;
  }
  if (exists && access(file.name.c_str(), W_OK) != 0) fail_writing(file.name);

  file.descriptor = open(fs::path(file.target).parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
  file.unnamed = file.descriptor >= 0 && access(link_to(file.descriptor).c_str(), F_OK) == 0;
  if (!file.unnamed) name_temporary(file);

  const mode_t mask = umask(0);
  umask(mask);
  fchmod(file.descriptor, exists ? old.st_mode & 0777 : 0666 & ~mask);  // Some file systems have no modes.
}

void OutputFiles::name_temporary(File& file) {
  std::string pattern = fs::path(file.target).replace_filename(".quixi-XXXXXX");
  const int named = mkostemp(pattern.data(), O_CLOEXEC);
  if (named < 0) fail_writing(file.name);
  file.temporary = pattern;
  unfinished_files.at(static_cast<size_t>(&file - files_.data())) = file.temporary.c_str();
  const int unused = file.unnamed ? named : std::exchange(file.descriptor, named);
  if (unused >= 0) close(unused);
  if (!file.unnamed) return;
  // A link cannot replace a file, so the one that found a free name gives way.
  if (unlink(pattern.c_str()) != 0 ||
      linkat(AT_FDCWD, link_to(file.descriptor).c_str(), AT_FDCWD, pattern.c_str(), AT_SYMLINK_FOLLOW) != 0)
    fail_writing(file.name);
}

void OutputFiles::reserve(size_t index, uint64_t bytes) {
  const File& file = files_.at(index);
  if (!file.unnamed && file.temporary.empty()) return;
  const auto length = static_cast<off_t>(bytes);
  if (fallocate(file.descriptor, 0, 0, length) == 0) return;
  if (errno != EOPNOTSUPP || ftruncate(file.descriptor, length) != 0)
    fail_writing(file.name + " (" + size_text(bytes) + ")");
}

void OutputFiles::write_at(size_t index, uint64_t offset, std::string_view bytes) {
  const File& file = files_.at(index);
  if (lseek(file.descriptor, static_cast<off_t>(offset), SEEK_SET) < 0) fail_writing(file.name);
  append(index, bytes);
}

void OutputFiles::append(size_t index, std::string_view bytes) {
  const File& file = files_.at(index);
  while (!bytes.empty()) {
    const ssize_t written = write(file.descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_writing(file.name);
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
}

void OutputFiles::commit() {
  for (File& file : files_) {
    if ((file.unnamed || !file.temporary.empty()) && fsync(file.descriptor) != 0) fail_writing(file.name);
    if (file.unnamed) name_temporary(file);
    if (close(std::exchange(file.descriptor, -1)) != 0) fail_writing(file.name);
  }
  for (const File& file : files_) {
    if (!file.temporary.empty() && rename(file.temporary.c_str(), file.target.c_str()) != 0)
      fail_writing(file.name);
  }
  for (auto& slot : unfinished_files) slot = nullptr;
  files_.clear();
}

void OutputFiles::discard() {
  for (const File& file : files_) {
    if (file.descriptor >= 0) close(file.descriptor);
    if (!file.temporary.empty()) unlink(file.temporary.c_str());
  }
  for (auto& slot : unfinished_files) slot = nullptr;
}

}  // namespace qc::cli
