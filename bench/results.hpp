// What a run finds, and its two presentations: the contract's files and a table.
#pragma once

#include "common/reference.hpp"
#include "common/timing.hpp"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace qc::bench {

enum class Status { ok, skip, fail };

struct Row {
  std::string kernel;
  std::string format;
  std::string dtype;
  std::optional<int64_t> tokens;
  host::WeightShape shape;
  std::string asked;   // what sets this case apart from its like, such as "variant=tile"
  std::string chosen;  // the code path that the plan took

  Status status = Status::ok;
  std::string notes;  // for a skip or a failure, the reason
  std::optional<host::RowError> error;
  std::optional<double> quantization_error;  // of the format, not of this product
  host::Timing timing;
  double bytes = 0;  // read and written
  double weight_bytes = 0;
  double flops = 0;
  std::map<std::string, host::Timing> baselines;
};

struct Run {
  std::string timestamp;
  std::string device;
  std::string arch;
  std::string preset;
  bool on_gpu = false;
  int32_t driver_version = 0;
  int32_t runtime_version = 0;
  host::Sampling sampling;
  double wall_seconds = 0;
  std::vector<Row> rows;
};

// The short hash of the commit that was built, with "-dirty" for a modified tree.
const char* git_revision();

// The `variant` of qc_plan_describe, or else the kernel's name.
std::string chosen_variant(const Plan& plan);

std::string run_json(const Run& run);
std::string results_jsonl(const Run& run);
// Both, as one object.
std::string combined_json(const Run& run);

// Markdown that also reads well on a terminal.
std::string summary(const Run& run);

}  // namespace qc::bench
