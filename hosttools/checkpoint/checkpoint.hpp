// A GGUF or safetensors model, in one file or many, read by memory mapping. Failures throw checkpoint::Error.
#pragma once

#include "checkpoint/header.hpp"
#include "checkpoint/mapped_file.hpp"

namespace qc::checkpoint {

enum class Container { gguf, safetensors };

class Checkpoint {
 public:
  // Takes a file, any part of a split GGUF, a shard index or a folder. Reads headers only.
  explicit Checkpoint(const std::string& path);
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
};

}  // namespace qc::checkpoint
