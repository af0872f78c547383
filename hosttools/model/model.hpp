// A checkpoint as the tensors of a model. Weights that another program quantized are presented, without loss,
// in this library's formats. Failures throw checkpoint::Error.
#pragma once

#include <map>

#include "checkpoint/checkpoint.hpp"
#include "model/config.hpp"
#include "model/entry.hpp"

namespace qc::model {

class Model {
 public:
  // Takes what Checkpoint does. Reads headers, settings and the scales that decide a format.
  Model(const Registry& registry, const std::string& path) : Model(registry, std::vector{path}) {}
  Model(const Registry& registry, const std::vector<std::string>& paths);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const checkpoint::Checkpoint& checkpoint() const { return checkpoint_; }
  // In the order of the files.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  // Null when absent.
  [[nodiscard]] const Entry* find(std::string_view name) const;
  // Whether it is a GGUF file, or was made from one.
  [[nodiscard]] bool has_gguf_names() const;

  // Its `generation` has a GGUF model's special tokens too.
  [[nodiscard]] const Config& config() const { return config_; }
  // Every file that was read, once, starting with the one that the path led to.
  [[nodiscard]] std::vector<std::string> files() const;

  // Does the work, and names the file and the entry in any error of the library's.
  template <class Work>
  auto blaming(const Entry& entry, Work work) const {
    try {
      return work();
    } catch (const Error& error) {
      throw checkpoint::Error(path_, "tensor " + quote(entry.name) + ": " + error.what());
    }
  }

  // Stops what has been read of the entry, that many bytes, from counting as this process's memory.
  void release_pages(const Entry& entry, uint64_t bytes) const;
  // Gives a stored tensor in parts of whole blocks, in this machine's byte order, releasing the pages behind
  // it.
  void read_in_parts(const Entry& entry, const std::function<void(std::span<const uint8_t>)>& take) const;
  // The same, into memory of the tensor's size.
  void read_into(const Entry& entry, uint8_t* to) const;

 private:
  // Calls read(first byte, bytes).
  void for_each_part(const Entry& entry, const std::function<void(uint64_t, uint64_t)>& read) const;

  std::string path_;
  checkpoint::Checkpoint checkpoint_;
  mutable checkpoint::PageRelease pages_{checkpoint_};
  Config config_;
  std::vector<Entry> entries_;
  std::map<std::string_view, const Entry*> by_name_;
};

// GGUF keeps NVFP4's second scale in a tensor of this name, beside the weights.
std::string gguf_scale_name(const std::string& weights);

}  // namespace qc::model
