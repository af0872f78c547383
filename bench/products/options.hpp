// The benchmark's command line.
#pragma once

#include "common/timing.hpp"

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace qc::bench {

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Setting {
  std::string name;
  std::string value;
};

// Plan attributes, with one value for each name.
using Settings = std::vector<Setting>;

// The arguments borrow from the settings.
void append_arguments(const Settings& settings, std::vector<Arg>& args);
// "a=1,b=2".
std::string spell(const Settings& settings);

struct Options {
  std::string preset;
  std::string device;                // empty: the GPU if there is one
  std::vector<std::string> formats;  // empty: all
  std::vector<std::string> operations;
  std::vector<int64_t> tokens;
  std::vector<qc_dtype> dtypes;
  std::vector<host::WeightShape> gpu_shapes;
  std::vector<host::WeightShape> cpu_shapes;
  std::vector<Settings> settings;  // every combination; never empty
  bool shapes_given = false;
  bool with_cublas = true;
  host::Sampling sampling;
  std::string out;
  bool json = false;
};

// Nothing after printing --help. Throws UsageError.
std::optional<Options> parse_options(int argc, const char* const* argv);

}  // namespace qc::bench
