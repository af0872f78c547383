// The sizes at which the bundled operations are tried.
#pragma once

#include "harness/sizes.hpp"

namespace qc::harness {

struct Sizes {
  Effort effort;
  std::vector<int64_t> extents;
};

struct SizeTable {
  std::vector<std::string> names;  // dimensions and int attributes
  std::vector<Sizes> rows;
  std::string operation{};  // empty: any that has those names
};

const std::vector<SizeTable>& quantization_tables();
const std::vector<SizeTable>& transformer_tables();
const std::vector<SizeTable>& sampling_tables();
const std::vector<SizeTable>& expert_tables();
const std::vector<SizeTable>& dense_tables();
const std::vector<SizeTable>& sequence_tables();

}  // namespace qc::harness
