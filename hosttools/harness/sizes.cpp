#include "harness/sizes.hpp"

#include <set>

namespace qc::harness {
namespace {

struct Sizes {
  Effort effort;
  std::vector<int64_t> extents;
};

struct SizeTable {
  std::vector<std::string> names;
  std::vector<Sizes> rows;
};

// Extents are rounded up to whole blocks, so a K of 1 is one block. The sizes aim at the seams: a tile
// and one more, fewer steps than pipeline stages, and the odd extents of real models.
const std::vector<SizeTable>& size_tables() {
  using enum Effort;
  static const std::vector<SizeTable> tables{
      {{"M", "N", "K"},
       {{smoke, {1, 33, 544}},    {smoke, {9, 15, 2336}},  {smoke, {65, 96, 1}},    {light, {0, 33, 544}},
        {light, {5, 0, 544}},     {light, {1, 1, 1}},      {light, {1, 96, 10944}}, {light, {2, 15, 7392}},
        {light, {7, 5472, 1}},    {light, {8, 33, 10944}}, {light, {16, 96, 544}},  {light, {17, 15, 7392}},
        {light, {129, 1, 10944}}, {light, {300, 33, 1}},   {full, {1, 9000, 544}},  {full, {9, 600, 7392}},
        {full, {16, 5472, 544}},  {full, {33, 9000, 1}},   {full, {64, 96, 7392}},  {full, {300, 272, 544}}}},
      {{"M", "I", "K"},
       {{smoke, {3, 128, 544}}, {smoke, {33, 72, 1}}, {light, {16, 15, 2336}}, {full, {129, 320, 544}}}},
      {{"M", "N0", "N1", "N2", "K"},
       {{smoke, {3, 96, 33, 15, 544}}, {light, {17, 1, 130, 64, 2336}}, {full, {129, 320, 64, 72, 544}}}},
      {{"M", "N", "K", "top_k"},
       {{smoke, {3, 333, 544, 1}},
        {smoke, {17, 96, 1, 5}},
        {full, {1, 5472, 1, 40}},
        {full, {65, 600, 1, 1}}}},
      {{"C", "E", "N", "K", "block"},
       {{smoke, {70, 3, 33, 544, 32}}, {light, {23, 4, 96, 2336, 8}}, {full, {300, 2, 272, 1, 128}}}},
      {{"C", "E", "I", "K", "block"},
       {{smoke, {70, 3, 64, 544, 32}}, {light, {37, 4, 72, 1, 16}}, {full, {300, 2, 128, 544, 64}}}},
      {{"T", "D", "group_size"},
       {{smoke, {3, 384, 128}},
        {smoke, {37, 100, 20}},
        {smoke, {2, 4104, 8}},
        {light, {1, 1, 1}},
        {light, {130, 64, 32}},
        {light, {5, 2048, 2048}},
        {light, {2, 16640, 128}},
        {full, {3, 40000, 20000}},
        {full, {1100, 1152, 64}}}},
      {{"T", "N", "K"},
       {{smoke, {7, 33, 544}}, {light, {0, 33, 544}}, {light, {3, 1, 1}}, {full, {300, 96, 2336}}}},
      {{"E", "N", "K"},
       {{smoke, {1, 33, 544}},
        {light, {1, 0, 544}},
        {light, {1, 1, 1}},
        {light, {3, 15, 544}},
        {full, {1, 3, 10944}},
        {full, {2, 321, 1}}}},
      {{"E", "R", "N", "K"},
       {{smoke, {1, 33, 33, 544}},
        {light, {1, 0, 0, 544}},
        {light, {1, 1, 1, 1}},
        {light, {3, 15, 15, 7392}},
        {full, {1, 96, 96, 10944}},
        {full, {2, 5472, 5472, 1}}}}};
  return tables;
}

// For an operation that no table knows. Its dimensions take turns at each extent.
SizeTable general_table(const Declaration& declaration) {
  constexpr int64_t extents[] = {33, 130, 7, 1};
  SizeTable table;
  for (const Dimension& dim : declaration.dims) table.names.push_back(dim.name);
  for (size_t row = 0; row < std::size(extents); ++row) {
    Sizes& sizes = table.rows.emplace_back(Sizes{row == 0 ? Effort::smoke : Effort::light, {}});
    for (size_t i = 0; i < table.names.size(); ++i)
      sizes.extents.push_back(extents[(row + i) % std::size(extents)]);
  }
  return table;
}

// Of the tables that give every dimension and nothing undeclared, the one that gives most.
SizeTable find_table(const Declaration& declaration) {
  const SizeTable* best = nullptr;
  for (const SizeTable& table : size_tables()) {
    std::set<std::string> rest(table.names.begin(), table.names.end());
    size_t dims = 0;
    for (const Dimension& dim : declaration.dims) dims += rest.erase(dim.name);
    for (const std::string& attribute : declaration.integers) rest.erase(attribute);
    if (dims != declaration.dims.size() || !rest.empty()) continue;
    if (best == nullptr || table.names.size() > best->names.size()) best = &table;
  }
  return best != nullptr ? *best : general_table(declaration);
}

}  // namespace

std::vector<Numbers> sizes_for(const Declaration& declaration, Effort effort, int64_t block_rows,
                               int64_t block_length) {
  const SizeTable table = find_table(declaration);
  std::vector<Numbers> all;
  for (const Sizes& sizes : table.rows) {
    if (sizes.effort > effort) continue;
    Numbers& numbers = all.emplace_back();
    for (size_t i = 0; i < table.names.size(); ++i) {
      const std::string& name = table.names[i];
      int64_t step = name.starts_with('N') || name == "R" || name == "I" ? block_rows : 1;
      if (name == "K") step = block_length;
      numbers[name] = (sizes.extents[i] + step - 1) / step * step;
    }
  }
  return all;
}

}  // namespace qc::harness
