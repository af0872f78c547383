#include "registry/discovery.hpp"

#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

namespace qc::registry {
namespace {

namespace fs = std::filesystem;

// Names that start with a dot are editors' locks and other systems' metadata.
Names list_manifests(const std::string& folder, std::error_code& error) {
  Names paths;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name[0] != '.' && (name.ends_with(".yaml") || name.ends_with(".yml"))) paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

// Why the path cannot be read as a file, or nothing. Opening a FIFO would wait for ever.
std::string not_a_file(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) return error.message();
  return fs::is_regular_file(status) ? "" : "it is not a regular file";
}

// Stops just past the limit, which the parser then reports.
std::string read_source(const std::string& path) {
  if (const std::string cause = not_a_file(path); !cause.empty()) throw std::runtime_error(cause);
  std::ifstream file(path, std::ios::binary);
  std::string source;
  std::array<char, 8192> chunk{};
  while (file && source.size() <= kMaxYamlBytes) {
    file.read(chunk.data(), chunk.size());
    source.append(chunk.data(), static_cast<size_t>(file.gcount()));
  }
  if (!file && !file.eof()) throw std::system_error(errno, std::generic_category());
  return source;
}

struct Parsed {
  Manifest manifest;
  std::exception_ptr failure;
};

// On several threads, since parsing is nearly all the time that opening takes.
std::vector<Parsed> parse_all(const Names& paths) {
  constexpr size_t kFilesPerThread = 8;
  constexpr size_t kMostThreads = 4;
  std::vector<Parsed> all(paths.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < paths.size(); i = next++) {
      try {
        all[i].manifest.path = paths[i];
        parse_manifest(read_source(paths[i]), all[i].manifest);
      } catch (...) {
        all[i].failure = std::current_exception();
      }
    }
  };
  const size_t threads =
      std::min<size_t>({paths.size() / kFilesPerThread, std::thread::hardware_concurrency(), kMostThreads});
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < threads) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // The threads that did start do all the work.
  }
  work();
  helpers.clear();
  return all;
}

void add_manifest(Parsed parsed, Discovery& found, std::map<std::string, std::string>& paths_by_name) {
  Manifest& manifest = parsed.manifest;
  const std::string path = manifest.path;
  const auto report = [&](const char* kind, std::string message, std::string remedy) {
    found.problems.push_back({kind, path, manifest.name, std::move(message), std::move(remedy)});
  };
  try {
    if (parsed.failure) std::rethrow_exception(parsed.failure);
  } catch (const ManifestError& error) {
    return report("rejected", cat(manifest.locate(error.place), ": ", error.what()),
                  "Correct the manifest at that place, or remove the file.");
  } catch (const std::runtime_error& error) {
    return report("rejected", cat(path, ": cannot be read: ", error.what()),
                  "Make it a readable file, or remove it.");
  }
  if (const auto first = paths_by_name.find(manifest.name); first != paths_by_name.end()) {
    return report("shadowed",
                  cat(path, ": the plugin ", manifest.name, " was found first in ", first->second),
                  "Remove or rename one of the two, or put the folder you want first.");
  }
  if (const std::string cause = manifest.library.empty() ? "" : not_a_file(manifest.library);
      !cause.empty()) {
    return report("rejected",
                  cat(manifest.locate(manifest.library_place), ": the library ", manifest.library,
                      " is missing: ", cause),
                  "Build or reinstall the plugin, or remove its manifest.");
  }
  paths_by_name.emplace(manifest.name, path);
  found.manifests.push_back(std::move(manifest));
}

std::string resolve(const std::string& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  if (error) return path;
  const fs::path canonical = fs::weakly_canonical(absolute, error);
  return error ? absolute : canonical;
}

}  // namespace

Discovery discover(const std::vector<Folder>& folders) {
  Discovery found;
  std::map<std::string, std::string> paths_by_name;
  for (Folder folder : folders) {
    if (folder.path.empty()) continue;  // It would mean the current directory.
    folder.path = resolve(folder.path);
    if (std::ranges::count(found.folders, folder.path, &Folder::path) != 0) continue;
    std::error_code error;
    const Names paths = list_manifests(folder.path, error);
    folder.exists = error != std::errc::no_such_file_or_directory;
    found.folders.push_back(folder);
    if (error && folder.exists) {
      found.problems.push_back({"rejected", folder.path, "",
                                cat(folder.path, ": cannot be listed: ", error.message()),
                                "Name a readable folder that holds manifests."});
    }
    for (Parsed& parsed : parse_all(paths)) add_manifest(std::move(parsed), found, paths_by_name);
  }
  return found;
}

}  // namespace qc::registry
