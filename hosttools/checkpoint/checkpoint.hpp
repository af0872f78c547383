// A GGUF or safetensors model, in one file or many, read by memory mapping. Failures throw checkpoint::Error.
#pragma once

#include <mutex>
#include <set>

#include "checkpoint/header.hpp"
#include "checkpoint/mapped_file.hpp"

namespace qc::checkpoint {

enum class Container { gguf, safetensors };

class Checkpoint {
 public:
  // Takes a file, any part of a split GGUF, a shard index or a folder. Reads headers only.
  explicit Checkpoint(const std::string& path);
  // One such path, or every shard.
  explicit Checkpoint(const std::vector<std::string>& given);
  Checkpoint(Checkpoint&&) = default;
  Checkpoint& operator=(Checkpoint&&) = default;
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  ~Checkpoint() = default;

  [[nodiscard]] Container container() const { return container_; }
  [[nodiscard]] uint32_t version() const { return all_.version; }
  [[nodiscard]] bool big_endian() const { return all_.big_endian; }
  [[nodiscard]] const std::vector<MappedFile>& files() const { return files_; }

  // In the order of the files. Where files repeat a key, the first has it.
  [[nodiscard]] const std::vector<Metadata>& metadata() const { return all_.metadata; }
  [[nodiscard]] const std::deque<Tensor>& tensors() const { return all_.tensors; }

  // Null when absent.
  [[nodiscard]] const Value* find_value(std::string_view key) const;
  [[nodiscard]] const Tensor* find_tensor(std::string_view name) const;
  // The tensors whose names start so.
  [[nodiscard]] std::span<const Tensor* const> with_prefix(std::string_view prefix) const;

 private:
  void open_gguf(const MappedFile& file);
  void open_shards(const std::vector<std::string>& paths);
  void open_index(const MappedFile& index);
  void add(const MappedFile& file, Header header);
  [[nodiscard]] Allowance allowance() const;
  void index_names();

  Container container_ = Container::safetensors;
  std::vector<MappedFile> files_;
  Header all_;
  std::vector<const Tensor*> by_name_;
  std::set<std::string_view> keys_;  // Only from the second file on.
};

// Stops what has been read from counting as this process's memory, at a cost that follows the bytes read.
class PageRelease {
 public:
  static constexpr uint64_t kBytes = uint64_t{4} << 20;

  explicit PageRelease(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  // True when pages were released. Any thread may call it.
  bool after_reading(uint16_t file, uint64_t bytes);

 private:
  const Checkpoint& checkpoint_;
  std::mutex mutex_;
  std::set<uint16_t> files_;
  uint64_t bytes_ = 0;
};

}  // namespace qc::checkpoint
