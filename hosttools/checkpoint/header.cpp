#include "checkpoint/header.hpp"

#include <algorithm>

namespace qc::checkpoint {

std::optional<uint64_t> as_count(const Value& value) {
  if (const auto* number = std::get_if<uint64_t>(&value)) return *number;
  if (const auto* number = std::get_if<int64_t>(&value); number != nullptr && *number >= 0) return *number;
  return {};
}

const Metadata* Header::find(std::string_view key) const {
  const auto found = std::ranges::find(metadata, key, &Metadata::key);
  return found == metadata.end() ? nullptr : &*found;
}

Content recognize(const Source& source) {
  const std::string_view start = as_text(source.bytes).substr(0, 64);
  if (start.starts_with("GGUF")) return Content::gguf;

  // A safetensors length may begin with the byte '{' too, but its high bytes are zero, which text never is.
  const size_t first = start.find_first_not_of(" \t\r\n", start.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  const bool text = start.substr(0, 8).find('\0') == std::string_view::npos;
  if (text && first != std::string_view::npos && start[first] == '{') return Content::shard_index;
  if (start.size() > 8 && start[8] == '{') return Content::safetensors;

  if (start.empty()) source.refuse(0, "the file is empty");
  if (start.starts_with("version https://git-lfs")) {
    source.refuse(0, "this is a Git LFS pointer, not the checkpoint; fetch that with `git lfs pull`");
  }
  if (start.starts_with("PK\x03\x04")) {
    source.refuse(0, "this is a zip archive, as PyTorch saves; convert it to safetensors or GGUF");
  }
  if (start.size() <= 8) {
    source.refuse(start.size(), "the file ends here, too soon for GGUF or safetensors; it may be truncated");
  }
  source.refuse(0, "neither GGUF nor safetensors: the file starts with " + quote(start.substr(0, 12)));
}

}  // namespace qc::checkpoint
