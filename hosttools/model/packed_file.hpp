// This library's own safetensors files, which hold weights in any format. docs/checkpoints.md defines them.
#pragma once

#include <map>

#include "checkpoint/checkpoint.hpp"
#include "model/config.hpp"
#include "model/layer.hpp"

namespace qc::model {

bool is_packed_file(const checkpoint::Checkpoint& file);
Config embedded_config(const checkpoint::Checkpoint& file);
std::vector<Entry> packed_file_entries(const checkpoint::Checkpoint& file);

// A module's packed weight, from a file that holds a PyTorch state dict.
Entry import_state(const Registry& registry, const checkpoint::Checkpoint& file, const Layer& layer,
                   const Json& config);

using TextMetadata = std::map<std::string, std::string>;

// For writing: the tensors that hold packed weights, which are the bytes, each plane, and any permutation.
std::vector<checkpoint::Tensor> packed_file_tensors(const host::FormatInfo& format, const Entry& entry);
// The source's metadata, and the settings that are to lie within the file.
TextMetadata carried_metadata(const checkpoint::Checkpoint& source, const Config& config);
// Adds what describes one file's entries.
TextMetadata packed_file_metadata(TextMetadata metadata, const std::vector<Entry>& entries);

}  // namespace qc::model
