// What quantize and import did to each tensor: sizes and errors.
#pragma once

#include "cli/device.hpp"
#include "model/conversion.hpp"

namespace qc::cli {

struct ConversionReport {
  std::string output;
  const model::Model& model;
  const model::Conversion& conversion;
  bool is_dry = false;                        // Nothing was encoded, so the errors are not known.
  std::vector<model::SquaredError> errors{};  // of each step
  std::vector<std::string> notes{};
};

// Of the files that hold tensors.
uint64_t output_bytes(const model::Conversion& conversion);
Json conversion_json(const ConversionReport& report);
void print_conversion(const ConversionReport& report);

}  // namespace qc::cli
