// One call of an operation, the kernel it is tried on, and the outcome.
#pragma once

#include "harness/declaration.hpp"

#include <set>

namespace qc::harness {

using Words = std::map<std::string, std::string>;

struct Case {
  std::string operation;
  Numbers dims;
  Words words;      // formats, dtypes and choices
  Numbers numbers;  // int and bool attributes
  std::map<std::string, double> reals;
  std::set<std::string> optionals;   // the optional tensors and weights to pass
  Layout layout = Layout::prepared;  // of weights that may have either
  bool writes_part = false;          // what the reference leaves unwritten must stay so
  bool has_bad_data = false;         // inputs are spoilt in turn, and attributes are given as tensors
};

struct Target {
  Device device = cpu;
  std::string kernel;  // empty: the best one
  Words tuning;        // attributes that only pick a code path, which the reference is not given
};

enum class Verdict { passed, unsupported, failed };

struct Outcome {
  Verdict verdict = Verdict::passed;
  std::vector<std::string> findings;  // what went wrong, or why the target refused the case
  bool is_own_reference = false;      // so its values were only compared with themselves
};

// A rule that needs a name with no value is not tested.
bool breaks_a_rule(const Declaration& declaration, const Case& call);

// One line that identifies the case in a report.
std::string describe(const Case& call, const Target& target);

}  // namespace qc::harness
