#include "cli/output_files.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "cli/command.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

namespace fs = std::filesystem;

// What the signal handler removes: room for every shard and what lies beside them, and then for new folders.
constexpr size_t kMostFiles = 8192;
std::array<std::atomic<const char*>, kMostFiles> unfinished_files;
std::array<std::atomic<const char*>, kMostFiles> unfinished_folders;

// A folder that something else has written to stays.
void remove_unfinished() {
  for (auto& slot : unfinished_files) {
    if (const char* path = slot.exchange(nullptr)) unlink(path);
  }
  for (auto slot = unfinished_folders.rbegin(); slot != unfinished_folders.rend(); ++slot) {
    if (const char* path = slot->exchange(nullptr)) rmdir(path);
  }
}

void remove_unfinished_and_die(int signal) {
  remove_unfinished();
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

// The same for every name and link of one file, whether or not it exists yet.
std::string identity(const std::string& name) {
  struct stat status {};
  if (stat(name.c_str(), &status) != 0) return resolved(name);
  return std::to_string(status.st_dev) + ":" + std::to_string(status.st_ino);
}

}  // namespace

OutputFiles::OutputFiles(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs,
                         bool make_folders) {
  std::map<std::string, std::string> read;
  for (const std::string& input : inputs) read.emplace(identity(input), input);
  std::set<std::string> written;
  for (const std::string& name : outputs) {
    if (name.empty()) throw UsageError("an output's name is empty");
    if (const auto input = read.find(identity(name)); input != read.end())
      throw Failure(name + ": this output would overwrite the input " + input->second);
    if (!written.insert(identity(name)).second) throw Failure(name + ": two outputs name this one file");
    files_.push_back({name, resolved(name), "", -1});
  }
  if (files_.size() > kMostFiles)
    throw Failure("there would be over " + std::to_string(kMostFiles) + " output files");
  // Each stays open until all are complete.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  handle_fatal_signals();
  try {
    for (File& file : files_) {
      if (make_folders) make_folder(fs::path(file.target).parent_path());
      create(file);
    }
  } catch (...) {
    discard();
    throw;
  }
}

OutputFiles::~OutputFiles() { discard(); }

void OutputFiles::make_folder(const std::string& path) {
  if (access(path.c_str(), F_OK) == 0) return;
  make_folder(fs::path(path).parent_path());
  if (mkdir(path.c_str(), 0777) != 0) fail_writing(path);
  new_folders_.push_back(path);
  unfinished_folders.at(new_folders_.size() - 1) = new_folders_.back().c_str();
}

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
  for (auto& slot : unfinished_folders) slot = nullptr;
  files_.clear();
}

void OutputFiles::discard() {
  for (const File& file : files_) {
    if (file.descriptor >= 0) close(file.descriptor);
  }
  remove_unfinished();
}

}  // namespace qc::cli
