#include "checkpoint/locate.hpp"

#include <algorithm>
#include <filesystem>

#include "checkpoint/source.hpp"

namespace qc::checkpoint {
namespace {

constexpr size_t kDigits = 5;

std::string padded(uint64_t number) {
  const std::string digits = std::to_string(number);
  return std::string(kDigits - std::min(kDigits, digits.size()), '0') + digits;
}

std::vector<std::string> files_ending(const std::string& folder, std::string_view suffix) {
  std::vector<std::string> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.ends_with(suffix) && !name.starts_with('.')) paths.push_back(entry->path());
  }
  if (error) throw Error(folder, "cannot list: " + error.message());
  std::sort(paths.begin(), paths.end());
  return paths;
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

std::vector<std::string> locate(const std::string& path) {
  std::error_code ignored;  // Opening the path will report it.
  if (!std::filesystem::is_directory(path, ignored)) return {path};

  if (auto indexes = files_ending(path, ".safetensors.index.json"); !indexes.empty()) {
    return only_one(path, std::move(indexes), "shard indexes");
  }
  if (auto shards = files_ending(path, ".safetensors"); !shards.empty()) {
    refuse_missing_shards(path, shards);
    return shards;
  }
  std::vector<std::string> models = files_ending(path, ".gguf");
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

}  // namespace qc::checkpoint
