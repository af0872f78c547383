// The JSON files that Hugging Face keeps beside a checkpoint.
#pragma once

#include "model/data.hpp"

namespace qc::model {

// Each is null when no file has it.
struct Config {
  Json model{};  // config.json, without what describes the files that it came with
  Json generation{};
  Json quantization{};
  std::string quantization_file{};
  std::vector<std::string> files{};
};

// From the folder that holds this file.
Config read_config(const std::string& checkpoint_file);

// The config.json of a folder of packed files.
Json packed_folder_config(Json model);

// Whether the file holds only settings that Config::quantization takes up.
bool is_quantization_file(const std::string& name);

// An object, nested no deeper than is safe to copy. `what` names the text in errors.
Json parse_object(std::string_view text, const std::string& what);

}  // namespace qc::model
