// The headers of new files, and where each tensor's data goes. Nothing here does input or output.
#pragma once

#include <map>
#include <optional>

#include "checkpoint/header.hpp"
#include "common/formats.hpp"

namespace qc::model {

struct FileLayout {
  std::string header;
  std::vector<uint64_t> offsets;  // in the file, of each tensor
  uint64_t bytes = 0;             // Whatever neither the header nor a tensor covers is zeros.
};

// Whether GGUF has a type for the format, with the same blocks and no plane to go beside them.
bool fits_gguf(const host::FormatInfo& format);

// Keys that say how a GGUF file is stored, and so do not hold for another.
bool describes_gguf_file(std::string_view key);

// Version 3, little-endian. Of the tensors only names, types and shapes are read. Without a `file_type`
// the file is named for its commonest type.
FileLayout lay_out_gguf(const std::vector<checkpoint::Metadata>& source_metadata,
                        const std::vector<checkpoint::Tensor>& tensors,
                        std::optional<uint64_t> file_type = {});
FileLayout lay_out_safetensors(const std::map<std::string, std::string>& metadata,
                               const std::vector<checkpoint::Tensor>& tensors);

}  // namespace qc::model
