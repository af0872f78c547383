#include "checkpoint/source.hpp"

#include <sys/mman.h>

#include <bit>

namespace qc::checkpoint {
namespace {

// The length of the character that starts the text, or 0 if a terminal should not be sent it.
size_t printable_length(std::string_view text) {
  const auto byte = [&](size_t index) { return static_cast<uint8_t>(text[index]); };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7F ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(byte(0)));
  if (byte(0) < 0xC2 || byte(0) > 0xF4 || length > text.size()) return 0;
  uint32_t point = byte(0) & (0x7FU >> length);
  for (size_t index = 1; index < length; ++index) {
    if ((byte(index) & 0xC0) != 0x80) return 0;
    point = point << 6 | (byte(index) & 0x3FU);
  }
  // Below these lie overlong forms and the C1 control characters.
  constexpr uint32_t kSmallest[] = {0, 0, 0xA0, 0x800, 0x10000};
  const bool surrogate = point >= 0xD800 && point <= 0xDFFF;
  return point >= kSmallest[length] && point <= 0x10FFFF && !surrogate ? length : 0;
}

std::string escaped(uint8_t byte) {
  if (byte == '\n') return "\\n";
  if (byte == '\t') return "\\t";
  constexpr std::string_view kDigits = "0123456789abcdef";
  return {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
}

constexpr size_t kLongestPath = 4096;

}  // namespace

Error::Error(const std::string& file, const std::string& cause)
    : std::runtime_error(printable(file, kLongestPath) + ": " + cause) {}

Error::Error(const std::string& file, uint64_t offset, const std::string& cause)
    : Error(file, "offset " + std::to_string(offset) + ": " + cause) {}

void Source::release_pages() const {
  if (mapped) madvise(const_cast<std::byte*>(bytes.data()), bytes.size(), MADV_DONTNEED);
}

void Source::refuse(uint64_t offset, const std::string& cause) const { throw Error(name, offset, cause); }

std::string printable(std::string_view text, size_t longest) {
  std::string shown;
  size_t position = 0;
  while (position < text.size() && position < longest) {
    const size_t length = printable_length(text.substr(position));
    if (length == 0) {
      shown += escaped(static_cast<uint8_t>(text[position++]));
    } else {
      shown += text.substr(position, length);
      position += length;
    }
  }
  return position < text.size() ? shown + "..." : shown;
}

std::string quote(std::string_view text) { return '"' + printable(text) + '"'; }

std::string over_limit(const std::string& what, uint64_t value, uint64_t limit) {
  return what + " is " + std::to_string(value) + ", over the limit of " + std::to_string(limit);
}

}  // namespace qc::checkpoint
