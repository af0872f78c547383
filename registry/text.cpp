#include "registry/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>

namespace qc::registry {
namespace {

constexpr size_t kLongestQuote = 80;

// Not std::tolower, which follows the host's locale.
char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

// Insertions, deletions, substitutions and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  const size_t width = b.size() + 1;
  std::vector<size_t> costs((a.size() + 1) * width);
  const auto cost = [&](size_t i, size_t j) -> size_t& { return costs[i * width + j]; };
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost(i, j) = i + j;
        continue;
      }
      const size_t substitution = cost(i - 1, j - 1) + (a[i - 1] == b[j - 1] ? 0 : 1);
      cost(i, j) = std::min({cost(i - 1, j) + 1, cost(i, j - 1) + 1, substitution});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost(i, j) = std::min(cost(i, j), cost(i - 2, j - 2) + 1);
      }
    }
  }
  return costs.back();
}

}  // namespace

void Piece::append_to(std::string& out) const {
  if (kind_ == Kind::text) {
    out += text_;
    return;
  }
  std::array<char, 32> digits{};
  const auto format = [&](auto number) { return std::to_chars(digits.begin(), digits.end(), number).ptr; };
  char* end = kind_ == Kind::integer ? format(integer_)
              : kind_ == Kind::count ? format(count_)
                                     : format(real_);
  out.append(digits.begin(), end);
}

std::string concatenate(std::initializer_list<Piece> pieces) {
  std::string out;
  for (const Piece& piece : pieces) piece.append_to(out);
  return out;
}

void throw_error(qc_status status, std::initializer_list<Piece> pieces) {
  throw Error(status, concatenate(pieces));
}

std::string quote(std::string_view text) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string out = "\"";
  for (const char c : text.substr(0, kLongestQuote)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte >= 0x7f) {
      out += {'\\', 'x', hex[byte / 16], hex[byte % 16]};
    } else {
      out += c;
    }
  }
  return out + (text.size() > kLongestQuote ? "...\"" : "\"");
}

std::string join(const Names& names, std::string_view separator) {
  std::string out;
  for (const std::string& name : names) {
    if (&name != names.data()) out += separator;
    out += name;
  }
  return out;
}

std::string bracket(std::span<const int64_t> numbers) {
  Names parts;
  for (const int64_t number : numbers) parts.push_back(cat(number));
  return cat("[", join(parts), "]");
}

std::string lowercase(std::string_view text) {
  std::string out(text);
  for (char& c : out) c = lower(c);
  return out;
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](char x, char y) { return lower(x) == lower(y); });
}

std::string suggest(std::string_view wrong, const Names& names) {
  if (wrong.size() > kLongestQuote) return "";
  const std::string wanted = lowercase(wrong);
  const std::string* nearest = nullptr;
  size_t limit = (wanted.size() + 1) / 3 + 1;
  for (const std::string& name : names) {
    const size_t distance = edit_distance(wanted, lowercase(name));
    if (distance < limit) {
      limit = distance;
      nearest = &name;
    }
  }
  return nearest == nullptr ? "" : cat("; did you mean ", quote(*nearest), "?");
}

std::string suggest_or_list(std::string_view wrong, const Names& names) {
  const std::string near = suggest(wrong, names);
  return near.empty() && !names.empty() ? cat("; the choices are ", join(names)) : near;
}

}  // namespace qc::registry
