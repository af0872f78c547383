#include "support/names.hpp"

#include <algorithm>

namespace qc {
namespace {

constexpr size_t kLongestName = 80;
constexpr size_t kLongestList = 400;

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

std::string lowercase(std::string_view text) {
  std::string out(text);
  for (char& c : out) c = lower(c);
  return out;
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](char x, char y) { return lower(x) == lower(y); });
}

bool contains(const Names& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

void add_once(Names& names, const std::string& name) {
  if (!contains(names, name)) names.push_back(name);
}

std::string suggest(std::string_view wrong, const Names& names) {
  if (wrong.size() > kLongestName) return "";
  const std::string wanted = lowercase(wrong);
  const std::string* nearest = nullptr;
  size_t limit = (wanted.size() + 1) / 3 + 1;
  for (const std::string& name : names) {
    const size_t distance =
        name.size() > wanted.size() + limit ? limit : edit_distance(wanted, lowercase(name));
    if (distance < limit) {
      limit = distance;
      nearest = &name;
    }
  }
  return nearest == nullptr ? "" : cat("; did you mean ", quote(*nearest), "?");
}

std::string suggest_or_list(std::string_view wrong, const Names& names) {
  const std::string near = suggest(wrong, names);
  return near.empty() && !names.empty() ? "; the choices are " + printable(join(names), kLongestList) : near;
}

std::string unknown_name(std::string_view kind, std::string_view name, const Names& known) {
  // Part of a name, such as "q4", asks for the names that hold it.
  Names longer;
  for (const std::string& candidate : known) {
    if (name.size() >= 2 && lowercase(candidate).find(lowercase(name)) != std::string::npos)
      add_once(longer, candidate);
  }
  return cat("unknown ", kind, " ", quote(name), suggest_or_list(name, longer.empty() ? known : longer));
}

}  // namespace qc
