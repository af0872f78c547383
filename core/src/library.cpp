#include "library.hpp"

#include "errors.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <boost/dll/shared_library.hpp>

#include <cstring>
#include <filesystem>
#include <fstream>

namespace qc::core {
namespace {

namespace fs = std::filesystem;

Dl_info own_image() {
  Dl_info info{};
  dladdr(reinterpret_cast<const void*>(&own_image), &info);
  return info;
}

std::string find_own_plugin_folder() noexcept {
  const char* file = own_image().dli_fname;
  std::error_code error;
  const fs::path library = fs::canonical(file == nullptr ? "" : file, error);
  return error ? "" : library.parent_path() / "quixicore";
}

// Found as the library loads: its path may be relative, and the host may change directory later.
const std::string kOwnPluginFolder = find_own_plugin_folder();

// The dynamic loader maps what the headers promise, and dies of SIGBUS on a page that is not there.
void check_elf(const std::string& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error) fail(QC_ADAPTER_NOT_WIRED, "the file cannot be read: ", error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(QC_ADAPTER_NOT_WIRED, "the file cannot be read: ", std::generic_category().message(errno));

  const auto need = [&](uint64_t offset, uint64_t bytes, const char* part) {
    if (offset > size || bytes > size - offset) {
      fail(QC_ADAPTER_NOT_WIRED, "the file is truncated: it has ", size, " bytes, but ", part, " takes ",
           bytes, " from offset ", offset);
    }
  };
  Elf64_Ehdr header{};
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  if (std::memcmp(header.e_ident, ELFMAG, std::min<uint64_t>(size, SELFMAG)) != 0) {
    fail(QC_ADAPTER_NOT_WIRED, "the file is not an ELF shared object");
  }
  need(0, sizeof header, "the ELF header");
  // dlerror() would say that such a file does not exist.
  const auto* own = static_cast<const Elf64_Ehdr*>(own_image().dli_fbase);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || (own != nullptr && header.e_machine != own->e_machine)) {
    fail(QC_ADAPTER_NOT_WIRED, "it was built for another kind of processor (ELF machine ", header.e_machine,
         ")");
  }
  need(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr), "the segment table");
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  for (int index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    file.read(reinterpret_cast<char*>(&segment), sizeof segment);
    if (segment.p_filesz != 0) need(segment.p_offset, segment.p_filesz, "a segment");
  }
  need(header.e_shoff, uint64_t{header.e_shnum} * header.e_shentsize, "the section table");
}

}  // namespace

EntryPoint open_library(const std::string& path) {
  namespace mode = boost::dll::load_mode;
  check_elf(path);
  // Captured graphs and CUDA's own tables point into a plugin long after its plans are gone.
  const auto never_unload = static_cast<mode::type>(RTLD_NODELETE);
  std::error_code error;
  const boost::dll::shared_library library(path, error, mode::rtld_now | mode::rtld_local | never_unload);
  if (error) {
    const char* cause = dlerror();  // Boost reports every failure as a bad file descriptor.
    fail(QC_ADAPTER_NOT_WIRED, cause != nullptr ? std::string(cause) : error.message());
  }
  if (!library.has("qc_plugin_entry")) fail(QC_ADAPTER_NOT_WIRED, "it does not export qc_plugin_entry");
  return &library.get<const qc_plugin*(const qc_host*)>("qc_plugin_entry");
}

const std::string& own_plugin_folder() { return kOwnPluginFolder; }

}  // namespace qc::core
