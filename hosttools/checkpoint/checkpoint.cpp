#include "checkpoint/checkpoint.hpp"

#include <algorithm>
#include <map>

#include "checkpoint/checks.hpp"
#include "checkpoint/limits.hpp"
#include "checkpoint/locate.hpp"

namespace qc::checkpoint {
namespace {

using std::to_string;

struct SplitKey {
  uint64_t value = 0;
  uint64_t offset = 0;
};

SplitKey split_key(const Source& source, const Header& header, const std::string& key) {
  const Metadata* entry = header.find(key);
  if (entry == nullptr) source.refuse(0, "a part of a split model needs the key " + key);
  const auto value = as_count(entry->value);
  if (!value) source.refuse(entry->offset, key + " is not an unsigned integer");
  return {*value, entry->offset};
}

void expect_split_key(const Source& source, const Header& header, const std::string& key, uint64_t expected) {
  const auto [value, offset] = split_key(source, header, key);
  if (value == expected) return;
  source.refuse(offset, key + " is " + to_string(value) +
                            ", but the file's name and the other parts call for " + to_string(expected));
}

// Opens a file that another one names, and blames that one if it cannot.
MappedFile open_named(const Source& referrer, uint64_t offset, const char* what, const std::string& path) {
  try {
    return MappedFile(path);
  } catch (const Error& error) {
    referrer.refuse(offset, std::string("needs the ") + what + " " + error.what());
  }
}

std::string_view name_of(const Tensor* tensor) { return tensor->name; }

const Tensor* search(std::span<const Tensor* const> sorted, std::string_view name) {
  const auto found = std::ranges::lower_bound(sorted, name, {}, name_of);
  return found != sorted.end() && (*found)->name == name ? *found : nullptr;
}

void sort_by_name(std::span<const Tensor*> tensors) { std::ranges::stable_sort(tensors, {}, name_of); }

}  // namespace

Checkpoint::Checkpoint(const std::string& path) : Checkpoint(std::vector{path}) {}

Checkpoint::Checkpoint(const std::vector<std::string>& given) {
  const std::vector<std::string> paths = given.size() == 1 ? locate(given.front()) : given;
  const MappedFile first(paths.front());
  const Content content = paths.size() > 1 ? Content::safetensors : recognize(first.source());
  if (content == Content::gguf) open_gguf(first);
  if (content == Content::safetensors) open_shards(paths);
  if (content == Content::shard_index) open_index(first);
  first.release_pages();
  index_names();
}

const Value* Checkpoint::find_value(std::string_view key) const {
  const Metadata* entry = all_.find(key);
  return entry == nullptr ? nullptr : &entry->value;
}

const Tensor* Checkpoint::find_tensor(std::string_view name) const { return search(by_name_, name); }

std::span<const Tensor* const> Checkpoint::with_prefix(std::string_view prefix) const {
  const auto start = [&](const Tensor* tensor) { return name_of(tensor).substr(0, prefix.size()); };
  return {std::ranges::lower_bound(by_name_, prefix, {}, start),
          std::ranges::upper_bound(by_name_, prefix, {}, start)};
}

void Checkpoint::open_gguf(const MappedFile& file) {
  container_ = Container::gguf;
  const Source& source = file.source();
  Header header = parse_gguf(source);
  // A merged file may keep the keys, with a count of 0.
  const SplitKey parts =
      header.find("split.count") != nullptr ? split_key(source, header, "split.count") : SplitKey{};
  if (parts.value <= 1) return add(file, std::move(header));

  const auto name = PartName::parse(file.path());
  if (!name) {
    source.refuse(parts.offset, "this is one of " + to_string(parts.value) +
                                    " parts, but the others cannot be found, as its name does not end like " +
                                    PartName{"", ".gguf", 1, parts.value}.sibling(1));
  }
  expect_split_key(source, header, "split.count", name->count);
  if (name->number < 1 || name->number > name->count)
    source.refuse(parts.offset, "the file's name gives a part that does not exist");
  const SplitKey tensors = split_key(source, header, "split.tensors.count");
  header = {};
  file.release_pages();

  for (uint64_t number = 1; number <= parts.value; ++number) {
    const MappedFile part = open_named(source, parts.offset, "part", name->sibling(number));
    Header part_header = parse_gguf(part.source(), allowance());
    expect_split_key(part.source(), part_header, "split.no", number - 1);
    expect_split_key(part.source(), part_header, "split.count", parts.value);
    expect_split_key(part.source(), part_header, "split.tensors.count", tensors.value);
    add(part, std::move(part_header));
  }
  if (all_.tensors.size() != tensors.value) {
    source.refuse(tensors.offset, "split.tensors.count is " + to_string(tensors.value) +
                                      ", but the parts hold " + to_string(all_.tensors.size()));
  }
}

void Checkpoint::open_shards(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    const MappedFile shard(path);
    recognize(shard.source());
    add(shard, parse_safetensors(shard.source(), allowance()));
  }
}

void Checkpoint::open_index(const MappedFile& index) {
  const std::string folder = index.path().substr(0, index.path().rfind('/') + 1);
  // Each entry is checked as it is read, against its shard's part of by_name_, so the map is never stored.
  struct Range {
    size_t begin;
    size_t size;
  };
  std::map<std::string, Range, std::less<>> shards;
  parse_shard_index(index.source(), [&](const IndexEntry& entry) {
    auto shard = shards.find(entry.shard);
    if (shard == shards.end()) {
      const MappedFile file =
          open_named(index.source(), entry.offset, "shard", folder + std::string(entry.shard));
      recognize(file.source());
      const size_t begin = by_name_.size();
      add(file, parse_safetensors(file.source(), allowance()));
      sort_by_name(std::span(by_name_).subspan(begin));
      shard = shards.emplace(entry.shard, Range{begin, by_name_.size() - begin}).first;
    }
    if (search(std::span(by_name_).subspan(shard->second.begin, shard->second.size), entry.tensor) ==
        nullptr) {
      index.source().refuse(entry.offset,
                            "tensor " + quote(entry.tensor) + " is not in its shard " + quote(entry.shard));
    }
  });
}

Allowance Checkpoint::allowance() const {
  const bool gguf = container_ == Container::gguf;
  return {(gguf ? limits::kGgufHeaderBytes : limits::kShardHeaderBytes) - all_.bytes,
          (gguf ? limits::kGgufTensors : limits::kTensors) - all_.tensors.size(),
          gguf ? limits::kGgufKeys - all_.metadata.size() : limits::kMetadataKeys};
}

void Checkpoint::add(const MappedFile& file, Header header) {
  if (files_.size() == limits::kFiles)
    file.source().refuse(0, over_limit("the file count", files_.size() + 1, limits::kFiles));
  if (files_.empty()) {
    all_.version = header.version;
    all_.big_endian = header.big_endian;
  }
  all_.bytes += header.bytes;
  // transformers repeats all the metadata in each shard, which must not count against the limit.
  for (size_t i = keys_.size(); !files_.empty() && i < all_.metadata.size(); ++i)
    keys_.insert(all_.metadata[i].key);
  std::erase_if(header.metadata, [&](const Metadata& entry) { return keys_.contains(entry.key); });
  if (all_.metadata.size() + header.metadata.size() > limits::kMetadataKeys)
    file.source().refuse(0, over_limit("the key count", limits::kMetadataKeys + 1, limits::kMetadataKeys));
  all_.metadata.insert(all_.metadata.end(), header.metadata.begin(), header.metadata.end());
  all_.unescaped.splice(all_.unescaped.end(), header.unescaped);
  for (; !header.tensors.empty(); header.tensors.pop_front()) {
    header.tensors.front().file = static_cast<uint16_t>(files_.size());
    by_name_.push_back(&all_.tensors.emplace_back(std::move(header.tensors.front())));
  }
  files_.push_back(file);
  file.release_pages();
}

void Checkpoint::index_names() {
  sort_by_name(by_name_);
  if (const auto first = std::ranges::adjacent_find(by_name_, {}, name_of); first != by_name_.end()) {
    const Tensor& repeat = **std::next(first);
    refuse_tensor(files_[repeat.file].source(), repeat, "is also in " + quote(files_[(*first)->file].path()));
  }
  keys_.clear();
}

bool PageRelease::after_reading(uint16_t file, uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  files_.insert(file);
  bytes_ += bytes;
  if (bytes_ < kBytes) return false;
  for (const uint16_t each : files_) checkpoint_.files()[each].release_pages();
  files_.clear();
  bytes_ = 0;
  return true;
}

}  // namespace qc::checkpoint
