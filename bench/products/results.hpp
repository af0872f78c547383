// What a run of quixi-bench finds.
#pragma once

#include "common/records.hpp"

namespace qc::bench {

using host::Status;

struct Row : host::Measurement {
  std::optional<int64_t> tokens;
  host::WeightShape shape;
  std::string asked;   // what sets this case apart from its like, such as "variant=tile"
  std::string chosen;  // the code path that the plan took
};

struct Run : host::Run {
  using host::Run::Run;
  std::vector<Row> rows;
};

// The short hash of the commit that was built, with "-dirty" for a modified tree.
const char* git_revision();

// Markdown that also reads well on a terminal.
std::string summary(const Run& run);

}  // namespace qc::bench
