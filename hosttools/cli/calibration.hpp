// `quantize --calibrate` and `--bits`. The Python package runs the model, and leaves each tensor in a work
// folder beside the output. The folder outlives an interruption, so the same command goes on from there.
#pragma once

#include <filesystem>

#include "cli/device.hpp"
#include "cli/output_files.hpp"
#include "model/conversion.hpp"

namespace qc::cli {

class Calibration {
 public:
  // Whether the arguments ask for it. Refuses those that contradict it, or that mean nothing without it.
  static bool is_wanted(const Arguments& arguments);

  // `inputs` gain the text.
  Calibration(const Arguments& arguments, const model::Model& source, std::vector<std::string>& inputs);
  ~Calibration();
  Calibration(const Calibration&) = delete;
  Calibration& operator=(const Calibration&) = delete;

  // For `--bits`: a format for each tensor that the planned conversion's rules leave open.
  std::map<std::string, model::Choice> choose_formats(const model::Conversion& conversion);

  // Rounds the planned steps whose tensors the model multiplies by, and gives notes for the report.
  Names round(model::Conversion& conversion);

  // Once the output is whole.
  void finish();

 private:
  Json ask(Json request, const model::Conversion& conversion);
  void remove_work();

  const Arguments& arguments_;
  const model::Model& source_;
  std::filesystem::path folder_;
  std::optional<OutputFiles> importance_file_;
};

}  // namespace qc::cli
