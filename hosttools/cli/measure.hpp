// One matrix through the whole path: pack it if dense, prepare, multiply, check and time.
#pragma once

#include <optional>

#include "cli/device.hpp"
#include "cli/progress.hpp"
#include "model/entry.hpp"

namespace qc::cli {

// The matrix cannot be multiplied, for a reason that lies in its type or shape.
struct Unusable : Failure {
  using Failure::Failure;
};

struct RunSettings {
  Placement placement;
  Json dense_format;  // What dense matrices are packed in.
  qc_dtype dtype = QC_F16;
  int64_t tokens = 1;
};

struct Measurement {
  std::string format;
  int64_t rows = 0;
  int64_t cols = 0;
  uint64_t weight_bytes = 0;  // Canonical, with planes.
  double error = 0;           // Of the worst row, against fp64 on the decoded weights.
  double tolerance = 0;
  std::optional<double> quantization_error;
  double milliseconds = 0;
  std::string kernel;
  std::string variant;

  [[nodiscard]] bool passed() const { return error <= tolerance; }
};

// Of stacked experts, [E, N, K], the first is used.
Measurement measure(const Catalog& catalog, const RunSettings& settings, const model::Entry& entry,
                    Progress& progress);

}  // namespace qc::cli
