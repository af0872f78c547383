#pragma once

#include "checkpoint/checkpoint.hpp"
#include "support/support.hpp"
#include "writers.hpp"

namespace qc::test {

using checkpoint::Checkpoint;
using Shape = std::vector<int64_t>;

inline checkpoint::Source source_of(std::string_view bytes) {
  return {"sample", std::as_bytes(std::span(bytes))};
}

// The message of the checkpoint::Error that the action throws, or "accepted".
inline std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const checkpoint::Error& error) {
    return error.what();
  }
  return "accepted";
}

inline std::string gguf_refusal(const GgufWriter& writer) {
  return refusal([&] { checkpoint::parse_gguf(source_of(writer.bytes())); });
}

inline std::string open_refusal(const std::filesystem::path& path) {
  return refusal([&] { const Checkpoint opened(path); });
}

inline std::string text_of(const checkpoint::Tensor* tensor) {
  REQUIRE(tensor != nullptr);
  return std::string(checkpoint::as_text(tensor->data));
}

// Has every value type, nested arrays, and dense and packed tensors.
GgufWriter sample_gguf(bool big_endian = false, uint32_t version = 3);
SafetensorsWriter sample_safetensors();

}  // namespace qc::test
