#pragma once

#include "support/names.hpp"

namespace qc::cli {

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
