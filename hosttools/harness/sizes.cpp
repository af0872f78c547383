#include "harness/sizes.hpp"

#include "harness/size_tables.hpp"

#include <set>

namespace qc::harness {
namespace {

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

// It gives every dimension, and nothing undeclared.
bool fits(const SizeTable& table, const Declaration& declaration) {
  if (!table.operation.empty() && table.operation != declaration.name) return false;
  std::set<std::string> rest(table.names.begin(), table.names.end());
  size_t dims = 0;
  for (const Dimension& dim : declaration.dims) dims += rest.erase(dim.name);
  for (const std::string& attribute : declaration.integers) rest.erase(attribute);
  return dims == declaration.dims.size() && rest.empty();
}

// The first of those that give most.
SizeTable find_table(const Declaration& declaration) {
  const SizeTable* best = nullptr;
  for (const auto* tables : {&dense_tables(), &sequence_tables(), &expert_tables(), &quantization_tables(),
                             &transformer_tables(), &sampling_tables()}) {
    for (const SizeTable& table : *tables) {
      if (fits(table, declaration) && (best == nullptr || table.names.size() > best->names.size()))
        best = &table;
    }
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
