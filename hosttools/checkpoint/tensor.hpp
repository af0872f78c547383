// A tensor as a checkpoint stores it.
#pragma once

#include <optional>
#include <vector>

#include "checkpoint/source.hpp"

namespace qc::checkpoint {

// A run of elements in a whole number of bytes. Plain types have blocks of one.
struct TensorType {
  std::string_view name;  // As its container spells it: "BF16", "Q4_K".
  int32_t gguf_id;        // -1 for the types of safetensors.
  int64_t block_length;
  int64_t block_bytes;
};

// Null when unknown.
const TensorType* gguf_type(uint32_t id);
const TensorType* gguf_type(std::string_view name);
const TensorType* safetensors_type(std::string_view name);

struct Tensor {
  std::string name;
  const TensorType* type = nullptr;
  std::vector<int64_t> shape;  // Row-major in both containers: a weight is [N, K].
  Bytes data;                  // In the file's byte order, with any alignment.
  uint32_t record_offset = 0;  // Where the header describes it.
  uint16_t file = 0;           // Its place in Checkpoint::files().
  bool big_endian = false;
};

// Nothing when the elements are not whole blocks, or when they or their bytes pass 63 bits.
std::optional<uint64_t> stored_bytes(const TensorType& type, std::span<const int64_t> shape);

// "[576, 1536]"

// Turns whole blocks from a big-endian GGUF file into little-endian ones. False for a type that has no
// agreed big-endian form.
bool swap_byte_order(const TensorType& type, std::span<std::byte> blocks);

}  // namespace qc::checkpoint
