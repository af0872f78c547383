// What a benchmark finds, as the contract's run.json and results.jsonl.
#pragma once

#include "common/reference.hpp"
#include "common/timing.hpp"
#include "support/names.hpp"

#include <ctime>
#include <map>
#include <optional>

namespace qc::host {

enum class Status { ok, skip, fail };

struct Measurement {
  std::string kernel;
  std::string format;
  std::string dtype;
  std::string peer;  // whose kernel it is, unless it is ours
  Status status = Status::ok;
  std::string notes;  // for a skip or a failure, the reason
  std::optional<RowError> error;
  std::optional<double> quantization_error;  // of the format, not of this product
  Timing timing;
  double bytes = 0;  // read and written
  double weight_bytes = 0;
  double flops = 0;
  std::map<std::string, Timing> baselines;
};

using Extents = std::vector<std::pair<std::string, int64_t>>;

struct Run {
  Run(const Registry& registry, Device where, std::time_t start);

  std::string git;
  std::string timestamp;
  std::string device;
  std::string arch;
  bool on_gpu = false;
  Sampling sampling;
  std::map<std::string, std::string> more;  // such as the preset, or the driver's version
  Names kernels;
  Names formats;
  double wall_seconds = 0;
};

std::string utc(std::time_t time, const char* pattern);
std::string run_json(const Run& run);
// One line of results.jsonl.
std::string result_json(const Measurement& row, const std::string& variant, const Extents& shape);
// The `variant` of qc_plan_describe, or else the kernel's name.
std::string chosen_variant(const Plan& plan);

}  // namespace qc::host
