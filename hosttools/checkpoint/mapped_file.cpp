#include "checkpoint/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

namespace qc::checkpoint {
namespace {

struct Descriptor {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  explicit Descriptor(const std::string& path)
      : number(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }

  int number;
};

[[noreturn]] void refuse_with_errno(const std::string& path, const char* action) {
  const std::string cause = std::generic_category().message(errno);
  throw Error(path, action + (": " + cause));
}

}  // namespace

MappedFile::MappedFile(const std::string& path) : source_{path, {}} {
  const Descriptor file(path);
  struct stat status {};
  if (file.number < 0 || fstat(file.number, &status) != 0) refuse_with_errno(path, "cannot open");
  if (S_ISDIR(status.st_mode)) throw Error(path, "is a folder, not a file");
  if (!S_ISREG(status.st_mode)) throw Error(path, "is not a regular file, so it cannot be mapped");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (memory == MAP_FAILED) refuse_with_errno(path, "cannot map");
  mapping_.reset(memory, [size](void* mapped) { munmap(mapped, size); });
  source_.bytes = {static_cast<const std::byte*>(memory), size};
  source_.mapped = true;
}

}  // namespace qc::checkpoint
