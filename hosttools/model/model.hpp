// A checkpoint as the tensors of a model. Weights that another program quantized are presented, without loss,
// in this library's formats. Failures throw checkpoint::Error.
#pragma once

#include <map>

#include "checkpoint/checkpoint.hpp"
#include "model/entry.hpp"

namespace qc::model {

class Model {
 public:
  // Takes what Checkpoint does. Reads headers, settings and the scales that decide a format.
  Model(const Registry& registry, const std::string& path);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const checkpoint::Checkpoint& checkpoint() const { return checkpoint_; }
  // In the order of the files.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  // Null when absent.
  [[nodiscard]] const Entry* find(std::string_view name) const;

  // Hugging Face's config.json without its quantization settings; empty when there is none.
  [[nodiscard]] const std::string& config() const { return config_; }
  // Every file that was read.
  [[nodiscard]] std::vector<std::string> files() const;

  // Does the work, and names the file and the entry in any error of the library's.
  template <class Work>
  auto blaming(const Entry& entry, Work work) const {
    try {
      return work();
    } catch (const Error& error) {
      throw checkpoint::Error(path_, "tensor " + checkpoint::quote(entry.name) + ": " + error.what());
    }
  }

  // Stops what has been read from counting as this process's memory.
  void release_pages() const;

 private:
  std::string path_;
  checkpoint::Checkpoint checkpoint_;
  std::string config_;
  std::vector<std::string> config_files_;
  std::vector<Entry> entries_;
  std::map<std::string_view, const Entry*> by_name_;
};

}  // namespace qc::model
