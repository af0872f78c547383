#include "checkpoint/tensor.hpp"

#include <algorithm>

namespace qc::checkpoint {
namespace {

constexpr TensorType kGgufTypes[] = {
    {"F32", 0, 1, 4},         {"F16", 1, 1, 2},         {"Q4_0", 2, 32, 18},      {"Q4_1", 3, 32, 20},
    {"Q5_0", 6, 32, 22},      {"Q5_1", 7, 32, 24},      {"Q8_0", 8, 32, 34},      {"Q8_1", 9, 32, 36},
    {"Q2_K", 10, 256, 84},    {"Q3_K", 11, 256, 110},   {"Q4_K", 12, 256, 144},   {"Q5_K", 13, 256, 176},
    {"Q6_K", 14, 256, 210},   {"Q8_K", 15, 256, 292},   {"IQ2_XXS", 16, 256, 66}, {"IQ2_XS", 17, 256, 74},
    {"IQ3_XXS", 18, 256, 98}, {"IQ1_S", 19, 256, 50},   {"IQ4_NL", 20, 32, 18},   {"IQ3_S", 21, 256, 110},
    {"IQ2_S", 22, 256, 82},   {"IQ4_XS", 23, 256, 136}, {"I8", 24, 1, 1},         {"I16", 25, 1, 2},
    {"I32", 26, 1, 4},        {"I64", 27, 1, 8},        {"F64", 28, 1, 8},        {"IQ1_M", 29, 256, 56},
    {"BF16", 30, 1, 2},       {"TQ1_0", 34, 256, 54},   {"TQ2_0", 35, 256, 66},   {"MXFP4", 39, 32, 17},
    {"NVFP4", 40, 64, 36},    {"Q1_0", 41, 128, 18},    {"Q2_0", 42, 64, 18},     {"F8_E4M3", 43, 1, 1}};

constexpr TensorType kSafetensorsTypes[] = {
    {"BOOL", -1, 1, 1},    {"U8", -1, 1, 1},          {"I8", -1, 1, 1},          {"U16", -1, 1, 2},
    {"I16", -1, 1, 2},     {"U32", -1, 1, 4},         {"I32", -1, 1, 4},         {"U64", -1, 1, 8},
    {"I64", -1, 1, 8},     {"F16", -1, 1, 2},         {"BF16", -1, 1, 2},        {"F32", -1, 1, 4},
    {"F64", -1, 1, 8},     {"C64", -1, 1, 8},         {"F8_E4M3", -1, 1, 1},     {"F8_E5M2", -1, 1, 1},
    {"F8_E8M0", -1, 1, 1}, {"F8_E4M3FNUZ", -1, 1, 1}, {"F8_E5M2FNUZ", -1, 1, 1}, {"F4", -1, 2, 1},
    {"F6_E2M3", -1, 4, 3}, {"F6_E3M2", -1, 4, 3}};

// Block types whose only wide fields are a run of f16 scales.
struct ScaleFields {
  std::string_view type;
  size_t offset;
  size_t count;
};
constexpr ScaleFields kScaleFields[] = {{"Q4_0", 0, 1},   {"Q8_0", 0, 1},  {"Q4_K", 0, 2},
                                        {"Q6_K", 208, 1}, {"MXFP4", 0, 0}, {"NVFP4", 0, 0}};

}  // namespace

const TensorType* gguf_type(uint32_t id) {
  const auto* found = std::ranges::find(kGgufTypes, int64_t{id}, &TensorType::gguf_id);
  return found == std::end(kGgufTypes) ? nullptr : found;
}

const TensorType* gguf_type(std::string_view name) {
  const auto* found = std::ranges::find(kGgufTypes, name, &TensorType::name);
  return found == std::end(kGgufTypes) ? nullptr : found;
}

const TensorType* safetensors_type(std::string_view name) {
  const auto* found = std::ranges::find(kSafetensorsTypes, name, &TensorType::name);
  return found == std::end(kSafetensorsTypes) ? nullptr : found;
}

std::optional<uint64_t> stored_bytes(const TensorType& type, std::span<const int64_t> shape) {
  // Empty axes are left out of the product, so that no part of an accepted shape can overflow either.
  int64_t elements = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    empty = empty || extent == 0;
    if (extent < 0 || __builtin_mul_overflow(elements, std::max<int64_t>(extent, 1), &elements)) return {};
  }
  if (empty) return 0;
  int64_t bytes = 0;
  if (elements % type.block_length != 0) return {};
  if (__builtin_mul_overflow(elements / type.block_length, type.block_bytes, &bytes)) return {};
  return bytes;
}

bool swap_byte_order(const TensorType& type, std::span<std::byte> blocks) {
  const auto* scales = std::ranges::find(kScaleFields, type.name, &ScaleFields::type);
  const bool plain = type.block_length == 1;
  if (!plain && scales == std::end(kScaleFields)) return false;
  const auto block_bytes = static_cast<size_t>(type.block_bytes);
  for (size_t start = 0; start + block_bytes <= blocks.size(); start += block_bytes) {
    const auto block = blocks.subspan(start, block_bytes);
    if (plain) {
      std::ranges::reverse(block);
      continue;
    }
    for (size_t field = 0; field < scales->count; ++field) {
      std::ranges::reverse(block.subspan(scales->offset + 2 * field, 2));
    }
  }
  return true;
}

}  // namespace qc::checkpoint
