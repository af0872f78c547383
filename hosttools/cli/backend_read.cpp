// Other backends' files come from many YAML writers, so anchors are accepted. Only a fixed depth is read,
// and only short text is copied, so an alias can never multiply the work.
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <filesystem>

#include "checkpoint/mapped_file.hpp"
#include "cli/backend.hpp"
#include "cli/command.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

constexpr uint64_t kMostYamlBytes = uint64_t{384} << 10;  // yaml-cpp can take 240 times as much memory.
constexpr uint64_t kMostEntryKeys = 256;
constexpr uint64_t kLongestWord = 256;

class MetadataFile {
 public:
  explicit MetadataFile(std::string path) : path_(std::move(path)) {
    const checkpoint::MappedFile file(path_);
    if (file.bytes().size() > kMostYamlBytes) {
      throw Failure(path_ + ": " + checkpoint::over_limit("the size", file.bytes().size(), kMostYamlBytes));
    }
    try {
      root_ = YAML::Load(std::string(checkpoint::as_text(file.bytes())));
    } catch (const YAML::Exception& error) {
      const bool too_deep = error.msg == YAML::ErrorMsg::BAD_FILE;  // As yaml-cpp's depth guard words it.
      refuse(error.mark, "invalid YAML: " + (too_deep ? "it nests too deeply" : printable(error.msg)));
    }
    require_entry(root_, "the file");
  }

  [[nodiscard]] std::string text(const char* key) const { return text_in(root_, key, ""); }

  [[nodiscard]] std::string required_text(const char* key) const {
    if (text(key).empty()) refuse(root_.Mark(), quote(key) + " is missing");
    return text(key);
  }

  [[nodiscard]] Claims claims(const char* section) const {
    const YAML::Node entries = root_[section];
    if (!entries || entries.IsNull() || (entries.IsSequence() && entries.size() == 0)) return {};
    if (!entries.IsMap()) refuse(entries.Mark(), quote(section) + " must be a mapping of names");
    Claims found;
    for (const auto& entry : entries) {
      const std::string name = word(entry.first, "a name");
      if (!found.emplace(name, claim(name, entry.second)).second)
        refuse(entry.first.Mark(), quote(name) + " is repeated");
    }
    return found;
  }

 private:
  [[noreturn]] void refuse(const YAML::Mark& mark, const std::string& cause) const {
    throw Failure(path_ + ":" + std::to_string(std::max(mark.line, 0) + 1) + ":" +
                  std::to_string(std::max(mark.column, 0) + 1) + ": " + cause);
  }

  void require_entry(const YAML::Node& node, const std::string& what) const {
    if (!node.IsMap()) refuse(node.Mark(), what + " must be a mapping");
    if (node.size() > kMostEntryKeys)
      refuse(node.Mark(), checkpoint::over_limit("the key count of " + what, node.size(), kMostEntryKeys));
  }

  [[nodiscard]] std::string word(const YAML::Node& node, const std::string& what) const {
    if (node.IsScalar() && node.Scalar().size() <= kLongestWord) return node.Scalar();
    refuse(node.Mark(), what + " must be text of at most " + std::to_string(kLongestWord) + " bytes");
  }

  [[nodiscard]] std::string text_in(const YAML::Node& map, const char* key, const char* fallback) const {
    for (const auto& entry : map) {
      if (entry.first.Scalar() == key && !entry.second.IsNull()) return word(entry.second, quote(key));
    }
    return fallback;
  }

  [[nodiscard]] Claim claim(const std::string& name, const YAML::Node& entry) const {
    if (entry.IsScalar()) return {word(entry, quote(name)), ""};
    require_entry(entry, quote(name));
    return {text_in(entry, "status", "unstated"), text_in(entry, "family", "")};
  }

  std::string path_;
  YAML::Node root_;
};

Backend read_backend(const std::filesystem::path& folder) {
  const MetadataFile identity(folder / "backend.yaml");
  Backend backend{
      identity.required_text("backend"), identity.text("name"), identity.text("repo"), folder, {}, {}, {}};
  if (const auto path = folder / "kernels.yaml"; exists(path)) {
    const MetadataFile kernels(path);
    backend.families = kernels.claims("families");
    backend.operations = kernels.claims("operations");
  }
  if (const auto path = folder / "quant-formats.yaml"; exists(path))
    backend.formats = MetadataFile(path).claims("formats");
  return backend;
}

std::optional<std::filesystem::path> metadata_folder(const std::filesystem::path& folder) {
  for (const auto& candidate : {folder, folder / ".quixicore"}) {
    std::error_code unreadable;
    if (exists(candidate / "backend.yaml", unreadable)) return candidate;
  }
  return {};
}

}  // namespace

std::vector<Backend> read_backends(const std::string& folder) {
  if (const auto found = metadata_folder(folder)) return {read_backend(*found)};
  std::error_code error;
  std::vector<std::string> children;
  for (const auto& child : std::filesystem::directory_iterator(folder, error)) {
    if (const auto found = metadata_folder(child.path())) children.push_back(*found);
  }
  if (error) throw Failure(folder + ": cannot list: " + error.message());
  if (children.empty()) throw Failure(folder + ": no backend.yaml here, in .quixicore, or one folder down");
  std::sort(children.begin(), children.end());
  std::vector<Backend> backends;
  backends.reserve(children.size());
  for (const std::string& child : children) backends.push_back(read_backend(child));
  return backends;
}

}  // namespace qc::cli
