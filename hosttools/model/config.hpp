// The JSON files that Hugging Face keeps beside a checkpoint.
#pragma once

#include <nlohmann/json.hpp>

namespace qc::model {

using Json = nlohmann::json;

struct Config {
  Json model{};         // null when there is no config.json
  Json quantization{};  // null when no file has such settings
  std::string quantization_file{};
  std::vector<std::string> files{};
};

// From the folder that holds this file.
Config read_config(const std::string& checkpoint_file);

// An object, nested no deeper than is safe to copy. `what` names the text in errors.
Json parse_object(std::string_view text, const std::string& what);

// Null when absent.
const Json& member_of(const Json& object, const char* key);
// A string as it is, and another value as JSON. Empty for null.
std::string text_of(const Json& object, const char* key);

}  // namespace qc::model
