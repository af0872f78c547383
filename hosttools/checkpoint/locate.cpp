#include "checkpoint/locate.hpp"

#include <algorithm>
#include <filesystem>

#include "checkpoint/header.hpp"
#include "checkpoint/mapped_file.hpp"

namespace qc::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigits = 5;

std::string padded(uint64_t number) {
  const std::string digits = std::to_string(number);
  return std::string(kDigits - std::min(kDigits, digits.size()), '0') + digits;
}

std::vector<std::string> files_of(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) paths.push_back(entry->path());
  }
  if (error) throw Error(folder, "cannot list: " + error.message());
  return paths;
}

std::vector<std::string> ending_in(std::vector<std::string> paths, std::string_view suffix) {
  std::erase_if(paths, [&](const std::string& path) { return !path.ends_with(suffix); });
  std::ranges::sort(paths);
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  return paths;
}

// A config may name the file. It is searched, not parsed, so that a fault elsewhere in it does not hide the
// weights.
std::string file_named_by_config(const std::string& folder) {
  const fs::path path = fs::path(folder) / "config.json";
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return "";
  const MappedFile file(path);
  const std::string_view text = as_text(file.bytes());
  const size_t key = text.find("\"transformers_weights\"");
  if (key == std::string_view::npos) return "";
  const size_t value = text.find_first_not_of(" \t\r\n:", text.find('"', key + 1) + 1);
  if (value == std::string_view::npos || text[value] != '"') return "";
  const std::string name(text.substr(value + 1, text.find('"', value + 1) - value - 1));
  if (!stays_inside(name))
    throw Error(path, "transformers_weights " + quote(name) + " is not a file inside the folder");
  return fs::path(folder) / name;
}

std::vector<std::string> only_one(const std::string& folder, std::vector<std::string> paths,
                                  const char* what) {
  if (paths.size() == 1) return paths;
  throw Error(folder, "holds " + std::to_string(paths.size()) + " " + what + ", such as " + quote(paths[0]) +
                          " and " + quote(paths[1]) + "; name the one to open");
}

// With no index, only the names can show that a download is incomplete.
void refuse_missing_shards(const std::string& folder, const std::vector<std::string>& shards) {
  for (const std::string& shard : shards) {
    const auto part = PartName::parse(shard);
    if (!part) continue;
    for (const uint64_t neighbour : {part->number - 1, part->number + 1}) {
      if (neighbour < 1 || neighbour > part->count) continue;
      // Some writers count from zero, so that their last shard is one below the count.
      if (neighbour == part->count && std::ranges::binary_search(shards, part->sibling(0))) continue;
      if (!std::ranges::binary_search(shards, part->sibling(neighbour))) {
        throw Error(folder, "shard " + quote(part->sibling(neighbour)) + " is missing");
      }
    }
  }
}

}  // namespace

std::optional<PartName> PartName::parse(const std::string& path) {
  constexpr std::string_view kPattern = "-#####-of-#####";
  const size_t dot = path.rfind('.');
  if (dot == std::string::npos || dot < kPattern.size()) return {};
  const size_t start = dot - kPattern.size();
  const auto matches = [](char wanted, char c) { return wanted == '#' ? c >= '0' && c <= '9' : c == wanted; };
  if (!std::ranges::equal(kPattern, path.substr(start, kPattern.size()), matches)) return {};
  return PartName{path.substr(0, start), path.substr(dot), std::stoull(path.substr(start + 1, kDigits)),
                  std::stoull(path.substr(dot - kDigits, kDigits))};
}

std::string PartName::sibling(uint64_t other_number) const {
  return stem + "-" + padded(other_number) + "-of-" + padded(count) + extension;
}

std::vector<std::string> locate(const std::string& path, const std::string& added_name) {
  std::error_code ignored;  // Opening the path will report it.
  if (!fs::is_directory(path, ignored)) return {path};

  if (const std::string named = file_named_by_config(path); !named.empty()) return {named};
  std::vector<std::string> files = files_of(path);
  if (!added_name.empty()) files.push_back(fs::path(path) / added_name);
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (const std::string usual = fs::path(path) / name; std::ranges::count(files, usual) > 0) return {usual};
  }
  if (auto indexes = ending_in(files, ".safetensors.index.json"); !indexes.empty()) {
    return only_one(path, std::move(indexes), "shard indexes");
  }
  if (auto shards = ending_in(files, ".safetensors"); !shards.empty()) {
    refuse_missing_shards(path, shards);
    return shards;
  }
  std::vector<std::string> models = ending_in(files, ".gguf");
  if (models.empty()) throw Error(path, "the folder holds no .safetensors or .gguf file");
  const auto model_of = [](const std::string& file) {
    const auto part = PartName::parse(file);
    return part ? part->sibling(1) : file;
  };
  const auto same_model = [&](const std::string& a, const std::string& b) {
    return model_of(a) == model_of(b);
  };
  models.erase(std::unique(models.begin(), models.end(), same_model), models.end());
  return only_one(path, std::move(models), "GGUF models");
}

bool is_one_of_several_shards(const std::string& file) {
  if (const auto part = PartName::parse(file); part && part->count > 1) return true;
  const fs::path folder = fs::absolute(file).parent_path();
  for (const std::string& index : ending_in(files_of(folder), ".safetensors.index.json")) {
    bool listed = false;
    bool others = false;
    parse_shard_index(MappedFile(index).source(),
                      [&, name = fs::path(file).filename().string()](const IndexEntry& entry) {
                        (entry.shard == name ? listed : others) = true;
                      });
    if (listed && others) return true;
  }
  return false;
}

}  // namespace qc::checkpoint
