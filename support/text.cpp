#include "support/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>

namespace qc {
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
  return byte == '\t' ? "\\t" : fmt::format("\\x{:02x}", byte);
}

}  // namespace

void Piece::append_to(std::string& out) const {
  if (kind_ == Kind::text) out += text_;
  if (kind_ == Kind::integer) out += fmt::to_string(integer_);
  if (kind_ == Kind::count) out += fmt::to_string(count_);
  if (kind_ == Kind::real) out += fmt::to_string(real_);
}

std::string concatenate(std::initializer_list<Piece> pieces) {
  std::string out;
  for (const Piece& piece : pieces) piece.append_to(out);
  return out;
}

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

std::string join(const Names& names, std::string_view separator) {
  return fmt::format("{}", fmt::join(names, separator));
}

std::string shape_text(std::span<const int64_t> shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }
std::string fixed(double number, int decimals) { return fmt::format("{:.{}f}", number, decimals); }
std::string scientific(double number) { return fmt::format("{:.1e}", number); }
std::string hexadecimal(uint64_t bits) { return fmt::format("{:#x}", bits); }

std::string size_text(uint64_t bytes) {
  if (bytes < 1000) return std::to_string(bytes) + " B";
  auto size = static_cast<double>(bytes) / 1000;
  const char* prefix = "kMGTPE";
  for (; size >= 999.95; ++prefix) size /= 1000;
  return fixed(size, 1) + " " + *prefix + "B";
}

std::string time_text(double milliseconds) {
  return milliseconds < 1 ? fixed(milliseconds * 1000, 1) + " us" : fixed(milliseconds, 2) + " ms";
}

std::string counted(uint64_t count, const std::string& one, const std::string& many) {
  const std::string plural = many.empty() ? one + "s" : many;
  return std::to_string(count) + " " + (count == 1 ? one : plural);
}

}  // namespace qc
