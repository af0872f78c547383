// Reads GGUF's fields in order, never past the end of the file or of the header's allowance.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "checkpoint/header.hpp"

namespace qc::checkpoint {

static_assert(std::endian::native == std::endian::little);

enum GgufType : uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };

// Of a value of that type, which for a number is its size.
uint64_t least_bytes(uint32_t type);

class GgufReader {
 public:
  GgufReader(const Source& source, uint64_t limit, bool big_endian)
      : source_(source), end_(std::min<uint64_t>(limit, source.bytes.size())), big_endian_(big_endian) {}

  [[nodiscard]] uint64_t position() const { return position_; }

  // Names the key or tensor that later refusals are about. An empty name is none.
  void describe(std::string_view kind, std::string_view name) {
    kind_ = kind;
    name_ = name;
  }

  [[noreturn]] void refuse(uint64_t offset, const std::string& cause) const;

  template <class T>
  T number(const char* what) {
    std::array<std::byte, sizeof(T)> raw{};
    std::copy_n(take(1, sizeof(T), what).begin(), sizeof(T), raw.begin());
    if (big_endian_) std::reverse(raw.begin(), raw.end());
    return std::bit_cast<T>(raw);
  }

  Bytes take(uint64_t count, uint64_t item_bytes, const char* what);
  std::string_view string(const char* what, uint64_t longest = UINT64_MAX);
  uint32_t value_type();
  Value value(uint32_t type, uint64_t depth = 0);

  // Refuses a count whose items, at their smallest, would not fit in what is left.
  void require(uint64_t count, uint64_t item_bytes, const char* what) const;

 private:
  bool boolean();
  Array array(uint64_t depth);

  const Source& source_;
  uint64_t end_;
  bool big_endian_;
  uint64_t position_ = 0;
  std::string_view kind_;
  std::string_view name_;
};

}  // namespace qc::checkpoint
