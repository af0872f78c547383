// This library's own safetensors files, which hold weights in any format. docs/checkpoints.md defines them.
#pragma once

#include <map>

#include "checkpoint/checkpoint.hpp"
#include "model/config.hpp"
#include "model/entry.hpp"

namespace qc::model {

bool is_packed_file(const checkpoint::Checkpoint& file);
Config embedded_config(const checkpoint::Checkpoint& file);
std::vector<Entry> packed_file_entries(const Registry& registry, const checkpoint::Checkpoint& file);

// For writing: the tensors that hold packed weights, which are the bytes, each plane, and any permutation.
std::vector<checkpoint::Tensor> packed_file_tensors(const Registry& registry, const Entry& entry);
// The metadata that describes the entries, with the rest of the source's.
std::map<std::string, std::string> packed_file_metadata(const checkpoint::Checkpoint& source,
                                                        const std::string& config,
                                                        const std::vector<Entry>& entries);

}  // namespace qc::model
