#include "cli/table.hpp"

#include <algorithm>
#include <iostream>

namespace qc::cli {
namespace {

size_t display_width(const std::string& text) {
  return static_cast<size_t>(std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; }));
}

}  // namespace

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
