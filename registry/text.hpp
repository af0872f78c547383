// Messages: joining values into text, failing with it, and suggesting near names.
#pragma once

#include <quixicore/types.hpp>

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace qc::registry {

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
[[noreturn]] void throw_error(qc_status status, std::initializer_list<Piece> pieces);

std::string cat(const auto&... pieces) { return concatenate({Piece(pieces)...}); }

[[noreturn, gnu::cold, gnu::noinline]] void fail(qc_status status, const auto&... pieces) {
  throw_error(status, {Piece(pieces)...});
}

// In double quotes, cut short, and with control characters escaped: the text may come from anywhere.
std::string quote(std::string_view text);
std::string join(const Names& names, std::string_view separator = ", ");
std::string bracket(std::span<const int64_t> numbers);  // [4, 128]
std::string lowercase(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);

// `; did you mean "library"?`, or nothing when no name is near.
std::string suggest(std::string_view wrong, const Names& names);
// That suggestion, or else the whole list.
std::string suggest_or_list(std::string_view wrong, const Names& names);

}  // namespace qc::registry
