// Values as text for people to read.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace qc {

using Names = std::vector<std::string>;

// Borrowed text or a number. It is only formatted when a message is really built.
class Piece {
 public:
  Piece(std::string_view text) : text_(text) {}
  Piece(const std::string& text) : text_(text) {}
  Piece(const char* text) : text_(text == nullptr ? "(null)" : text) {}
  Piece(std::signed_integral auto number) : kind_(Kind::integer), integer_(number) {}
  Piece(std::unsigned_integral auto number) : kind_(Kind::count), count_(number) {}
  Piece(double number) : kind_(Kind::real), real_(number) {}

  void append_to(std::string& out) const;

 private:
  enum class Kind { text, integer, count, real };
  Kind kind_ = Kind::text;
  union {
    std::string_view text_;
    int64_t integer_;
    uint64_t count_;
    double real_;
  };
};

std::string concatenate(std::initializer_list<Piece> pieces);
std::string cat(const auto&... pieces) { return concatenate({Piece(pieces)...}); }

// Text from outside, made safe for a terminal: control characters and invalid UTF-8 are escaped, and
// what follows the first `longest` bytes becomes "...".
std::string printable(std::string_view text, size_t longest = 200);
// The same, in double quotes.
std::string quote(std::string_view text);
std::string join(const Names& names, std::string_view separator = ", ");

std::string shape_text(std::span<const int64_t> shape);  // [4, 128]
std::string fixed(double number, int decimals);
std::string scientific(double number);
std::string hexadecimal(uint64_t bits);
std::string size_text(uint64_t bytes);
std::string time_text(double milliseconds);
// "1 row", "2 rows"
std::string counted(uint64_t count, const std::string& one, const std::string& many = "");

}  // namespace qc
