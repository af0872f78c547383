// The standard cases, made from the declarations, and their run over every registered kernel.
#pragma once

#include "harness/harness.hpp"
#include "harness/sizes.hpp"

#include <functional>
#include <set>

namespace qc::harness {

// One for each value of the attribute `variant`, or a single empty one when there is no such attribute.
std::vector<Words> tunings(const Declaration& declaration);

// `format` is empty for an operation that takes none. One that mixes formats takes the other from `partners`,
// or from all.
std::vector<Case> standard_cases(const Registry& registry, const Declaration& declaration,
                                 const std::string& format, Effort effort, const Names& partners = {});

struct Report {
  int passed = 0;
  int compared = 0;  // of those, the cases whose values another kernel vouched for
  int unsupported = 0;
  std::vector<std::string> failures;   // each names its case
  std::vector<std::string> unreached;  // kernels that passed no case
  std::map<std::string, int> passed_by_variant;
};

struct Scope {
  std::string plugin;  // Only its kernels are tried; empty for all.
  std::function<void(const std::string& description)> begin_case;
  std::set<std::string> formats{};  // Only these registered formats are tried; empty for all.
  std::set<std::string> skipped_variants{};
  bool has_bad_data = false;  // in place of the trials on valid data
};

// What a device has time for. A case with bad data runs many times, on the CPU too.
inline Effort usual_effort(Device device, bool has_bad_data) {
  if (has_bad_data) return device.type == QC_CPU ? Effort::smoke : Effort::light;
  return device.type == QC_CPU ? Effort::light : Effort::full;
}

// Every kernel of the operation on that device, with every format it serves and every variant.
Report verify_operation(const Registry& registry, const std::string& operation, Device device, Effort effort,
                        const Scope& scope = {});

}  // namespace qc::harness
