#pragma once

#include "cli/measure.hpp"

namespace qc::cli {

// A tensor that stands for `count` of its type and shape.
struct RunItem {
  const model::Entry* tensor = nullptr;
  int64_t count = 1;
  std::optional<Measurement> measured;
  std::string why_skipped;
};

struct RunReport {
  std::string source;
  RunSettings settings;
  std::vector<RunItem> items;
  std::vector<std::string> notes;
};

Json run_json(const RunReport& report);
void print_run(const RunReport& report);

}  // namespace qc::cli
