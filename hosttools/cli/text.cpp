#include "cli/text.hpp"

#include <algorithm>
#include <charconv>
#include <iostream>

namespace qc::cli {
namespace {

std::string number_text(double number, std::chars_format format, int decimals) {
  char digits[400];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), number, format, decimals).ptr};
}

// Edits that turn one word into the other, where swapping two neighbours is one edit.
size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> before(b.size() + 1);
  std::vector<size_t> last = before;
  std::vector<size_t> row = before;
  for (size_t j = 0; j <= b.size(); ++j) row[j] = j;
  for (size_t i = 1; i <= a.size(); ++i) {
    before.swap(last);
    last.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], before[j - 2] + 1);
    }
  }
  return row.back();
}

// Up to three of the names that are fewest edits away. A name that holds the word counts as nearly right.
std::vector<std::string> nearest_names(const std::string& name, const std::vector<std::string>& known) {
  const std::string word = lower(name);
  size_t best = std::clamp<size_t>((word.size() + 1) / 3, 1, 4);
  std::vector<std::string> nearest;
  for (const std::string& candidate : known) {
    const std::string other = lower(candidate);
    const size_t gap = std::max(word.size(), other.size()) - std::min(word.size(), other.size());
    size_t distance = gap > best ? gap : edit_distance(word, other);
    if (word.size() >= 2 && other.find(word) != std::string::npos) distance = std::min<size_t>(distance, 1);
    if (distance > best) continue;
    if (distance < best) nearest.clear();
    best = distance;
    if (nearest.size() < 3) add_once(nearest, quote(candidate));
  }
  return nearest;
}

size_t display_width(const std::string& text) {
  return static_cast<size_t>(std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; }));
}

}  // namespace

std::string lower(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

std::string join(const std::vector<std::string>& words, const std::string& separator) {
  std::string text;
  for (size_t index = 0; index < words.size(); ++index) text += (index > 0 ? separator : "") + words[index];
  return text;
}

bool contains(const std::vector<std::string>& words, const std::string& word) {
  return std::ranges::find(words, word) != words.end();
}

void add_once(std::vector<std::string>& words, const std::string& word) {
  if (!contains(words, word)) words.push_back(word);
}

std::string fixed(double number, int decimals) {
  return number_text(number, std::chars_format::fixed, decimals);
}

std::string scientific(double number) { return number_text(number, std::chars_format::scientific, 1); }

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

std::string unknown_name(const std::string& kind, const std::string& name,
                         const std::vector<std::string>& known) {
  const std::string message = "unknown " + kind + " " + quote(name);
  const std::vector<std::string> nearest = nearest_names(name, known);
  if (!nearest.empty()) return message + "; did you mean " + join(nearest, " or ") + "?";
  return known.empty() || known.size() > 12 ? message
                                            : message + "; choose from " + printable(join(known), 400);
}

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    to_right_.push_back(heading.starts_with('>'));
    if (to_right_.back()) heading.erase(0, 1);
  }
  add(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = printable(cell, 4096);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  rows_.push_back(std::move(cells));
}

std::string Table::text(const std::string& indent) const {
  constexpr size_t kWidestColumn = 80;  // One long cell must not push every other row off the screen.
  std::vector<size_t> widths;
  for (const auto& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], std::min(kWidestColumn, display_width(row[column])));
    }
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line = indent;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - std::min(widths[column], display_width(row[column])), ' ');
      const bool to_right = column < to_right_.size() && to_right_[column];
      line += (to_right ? padding + row[column] : row[column] + padding) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

void print_section(const std::string& title, const Table& table) {
  const std::string rows = table.text("  ");
  if (!rows.empty()) std::cout << "\n" << title << ":\n" << rows;
}

}  // namespace qc::cli
