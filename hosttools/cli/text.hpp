// Words, numbers and tables for people to read.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/source.hpp"

namespace qc::cli {

using checkpoint::printable;
using checkpoint::quote;

std::string lower(std::string text);
std::string join(const std::vector<std::string>& words, const std::string& separator = ", ");
bool contains(const std::vector<std::string>& words, const std::string& word);
void add_once(std::vector<std::string>& words, const std::string& word);

std::string fixed(double number, int decimals);
std::string scientific(double number);
std::string size_text(uint64_t bytes);
std::string time_text(double milliseconds);
// "1 row", "2 rows"
std::string counted(uint64_t count, const std::string& one, const std::string& many = "");

// `unknown KIND "NAME"`, followed by the nearest known names, or by all of them if they are few.
std::string unknown_name(const std::string& kind, const std::string& name,
                         const std::vector<std::string>& known);

// Columns that line up. Cells are made safe for a terminal.
class Table {
 public:
  Table() = default;
  // A heading that starts with '>' puts its column to the right.
  explicit Table(std::vector<std::string> headings);

  void add(std::vector<std::string> cells);
  [[nodiscard]] std::string text(const std::string& indent = "") const;

 private:
  std::vector<std::vector<std::string>> rows_;
  std::vector<bool> to_right_;
};

// Prints the title and the table under it, unless the table has no rows at all.
void print_section(const std::string& title, const Table& table);

}  // namespace qc::cli
