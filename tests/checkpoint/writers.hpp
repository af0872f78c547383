// Writes checkpoints field by field, so that a test can also write wrong ones.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace qc::test {

enum GgufValue : uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };
enum GgufTensor : uint8_t {
  kTypeF32 = 0,
  kTypeF16 = 1,
  kTypeQ4_0 = 2,
  kTypeQ8_0 = 8,
  kTypeQ8_K = 15,
  kTypeQ4_K = 12,
  kTypeQ6_K = 14
};

struct GgufWriter {
  bool big_endian = false;
  uint32_t version = 3;
  uint64_t alignment = 32;
  uint64_t key_count = 0;
  uint64_t tensor_count = 0;
  std::string keys{};
  std::string records{};
  std::string data{};

  template <class T>
  [[nodiscard]] std::string number(T value) const {
    std::string bytes(reinterpret_cast<const char*>(&value), sizeof value);
    if (big_endian) std::reverse(bytes.begin(), bytes.end());
    return bytes;
  }
  [[nodiscard]] std::string text(const std::string& value) const {
    return number<uint64_t>(value.size()) + value;
  }
  [[nodiscard]] std::string array(uint32_t type, uint64_t size, const std::string& elements = "") const {
    return number(type) + number(size) + elements;
  }

  GgufWriter& key(const std::string& name, uint32_t type, const std::string& value) {
    ++key_count;
    keys += text(name) + number(type) + value;
    return *this;
  }

  GgufWriter& split(uint16_t part, uint16_t parts, int32_t tensors) {
    return key("split.no", kU16, number(part))
        .key("split.count", kU16, number(parts))
        .key("split.tensors.count", kI32, number(tensors));
  }

  // The shape is row-major.
  GgufWriter& record(const std::string& name, const std::vector<uint64_t>& shape, uint32_t type,
                     uint64_t offset) {
    ++tensor_count;
    records += text(name) + number(static_cast<uint32_t>(shape.size()));
    for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent) records += number(*extent);
    records += number(type) + number(offset);
    return *this;
  }

  GgufWriter& tensor(const std::string& name, const std::vector<uint64_t>& shape, uint32_t type,
                     const std::string& bytes) {
    data = padded(data);
    record(name, shape, type, data.size());
    data += bytes;
    return *this;
  }

  [[nodiscard]] std::string padded(std::string bytes) const {
    bytes.resize((bytes.size() + alignment - 1) / alignment * alignment);
    return bytes;
  }

  [[nodiscard]] std::string bytes() const {
    const std::string header =
        "GGUF" + number(version) + number(tensor_count) + number(key_count) + keys + records;
    return tensor_count == 0 ? header : padded(header) + data;
  }
};

inline std::string safetensors_file(const std::string& header, const std::string& data = "") {
  return GgufWriter().number<uint64_t>(header.size()) + header + data;
}

struct SafetensorsWriter {
  std::string entries{};
  std::string data{};

  SafetensorsWriter& entry(const std::string& name, const std::string& json) {
    entries += (entries.empty() ? "\"" : ",\"") + name + "\":" + json;
    return *this;
  }

  SafetensorsWriter& tensor(const std::string& name, const std::string& dtype, const std::string& shape,
                            const std::string& bytes) {
    entry(name, R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":[)" +
                    std::to_string(data.size()) + "," + std::to_string(data.size() + bytes.size()) + "]}");
    data += bytes;
    return *this;
  }

  [[nodiscard]] std::string bytes() const { return safetensors_file("{" + entries + "}", data); }
};

}  // namespace qc::test
